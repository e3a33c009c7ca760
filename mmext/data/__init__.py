"""Reading users' data: one reader each for images, masks, splits and annotations."""
