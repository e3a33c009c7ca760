"""Objects annotated in COCO, LabelMe, YOLO or PASCAL VOC files, in one form."""

from mmext.data.annotations.layouts import find_annotations
from mmext.data.annotations.objects import AnnotatedImage, Annotations, Instance
from mmext.data.annotations.reader import AnnotationReader, read_annotations

__all__ = [
    "AnnotatedImage",
    "AnnotationReader",
    "Annotations",
    "Instance",
    "find_annotations",
    "read_annotations",
]
