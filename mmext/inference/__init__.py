"""What the inferencers share: a model from a checkpoint alone, and images in batches."""

from mmext.inference.building import Builder
from mmext.inference.devices import Replica
from mmext.inference.inferencer import Inferencer, open_inferencer
from mmext.inference.inputs import Inputs, list_inputs, list_pictures
from mmext.inference.streaming import with_gaps

__all__ = [
    "Builder",
    "Inferencer",
    "Inputs",
    "Replica",
    "list_inputs",
    "list_pictures",
    "open_inferencer",
    "with_gaps",
]
