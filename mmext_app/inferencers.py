"""Opening the inferencer that suits a checkpoint."""

from typing import Any

from mmext_app.options import loading

_INFERENCERS = {
    "FewShotSegmentor": "mmext_svf.apis:FewShotInferencer",
    "FittedSegmentor": "mmext_svf.apis:FewShotInferencer",
    "ImageClassifier": "mmext_mrmae.apis:FeatureInferencer",
    "MRMAE": "mmext_mrmae.apis:FeatureInferencer",
    "SpCL": "mmext_spcl.apis:ReIDInferencer",
}


def open_reid(model: tuple[Any, ...]) -> Any:
    """Open ``model_arguments`` as a re-ID model."""
    with loading():
        from mmext_spcl.apis import ReIDInferencer

        return ReIDInferencer(*model)


def open_model(model: tuple[Any, ...], *kinds: str) -> Any:
    """Open ``model_arguments``, which must be those of one of the ``kinds`` of model."""
    with loading():
        from mmext.inference import open_inferencer

        weights = model[0]
        if "SpCL" in kinds and not (weights and weights.expanduser().exists()):
            return open_reid(model)  # which takes a backbone's name, and refuses any other
        if weights is None:
            raise ValueError("Give the WEIGHTS of the model.")
        return open_inferencer({kind: _INFERENCERS[kind] for kind in kinds}, *model)
