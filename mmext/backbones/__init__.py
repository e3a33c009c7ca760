"""One way to get a pre-trained network. timm and open_clip are imported when one is built."""
