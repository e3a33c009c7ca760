"""``mmext studio``. Only ``page`` and ``server`` know of Gradio; ``Studio`` joins the rest."""
