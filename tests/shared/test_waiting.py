"""What spares a GPU from waiting: values that are read late, and bf16 without a loss scaler."""

import pytest
import torch
from mmengine.logging import MessageHub
from mmengine.optim import OptimWrapper

from mmext.engine import amp
from mmext.engine.waiting import Later, clip_without_waiting, log_without_waiting
from tests.helpers import DEVICES, no_host_reads


@pytest.mark.parametrize("device", DEVICES)
def test_a_value_that_is_read_late_is_the_one_that_was_given(device):
    value = torch.tensor(2.0, device=device)
    later = Later(value)
    value += 1
    assert later.read() == 2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "history",
    [
        lambda hub: hub.get_scalar("train/grad_norm"),
        lambda hub: hub.log_scalars["train/grad_norm"],
        lambda hub: hub.state_dict()["log_scalars"]["train/grad_norm"],
    ],
)
def test_the_log_has_every_value_in_order_whoever_asks(request, device, history):
    log_without_waiting(hub := MessageHub.get_instance(request.node.name))
    weight = torch.ones(4, device=device, requires_grad=True)
    wrapper = OptimWrapper(torch.optim.SGD([weight], 1.0), clip_grad=dict(max_norm=1.0))
    clip_without_waiting(wrapper)
    wrapper.update_params(weight.sum())
    with no_host_reads():
        wrapper.update_params(2 * weight.sum())
    hub.update_scalar("train/grad_norm", 5.0)
    wrapper.update_params(3 * weight.sum())
    assert history(hub).data[0].tolist() == [2, 4, 5, 6]
    assert weight.tolist() == pytest.approx([-0.5] * 4, abs=1e-5)


@pytest.mark.parametrize(
    ("device", "has_bf16", "given", "mixed_precision", "kind"),
    [
        ("cuda", True, {}, "auto", "Bf16OptimWrapper"),
        ("cuda", True, {}, False, "OptimWrapper"),
        ("cuda", False, {}, "auto", "OptimWrapper"),
        ("cpu", True, {}, "auto", "OptimWrapper"),
        ("cpu", False, {}, True, "Bf16OptimWrapper"),
        ("cuda", False, {}, True, "AmpOptimWrapper"),
        (
            "cuda",
            True,
            dict(type="AmpOptimWrapper", loss_scale="dynamic"),
            False,
            "Bf16OptimWrapper",
        ),
        ("cuda", True, dict(type="AmpOptimWrapper", dtype="float16"), "auto", "AmpOptimWrapper"),
    ],
)
def test_the_precision_follows_the_device(
    monkeypatch, device, has_bf16, given, mixed_precision, kind
):
    monkeypatch.setattr(amp, "get_device", lambda: device)
    monkeypatch.setattr(amp, "cuda_has_bf16", lambda: has_bf16)
    amp.fit_amp_to_device(wrapper := {"type": "OptimWrapper", **given}, mixed_precision)
    assert wrapper == (dict(type=kind) if "Bf16" in kind else {**given, "type": kind})
