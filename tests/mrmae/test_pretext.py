import itertools
from contextlib import ExitStack

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from mmext.kernels import gpu_forms
from mmext_mrmae.core.arch import get_arch
from mmext_mrmae.core.drawing import draw_pretext
from mmext_mrmae.core.encoder import ConvViT
from mmext_mrmae.core.masking import Mask, selection_scores
from mmext_mrmae.core.mimic import MimicHead
from mmext_mrmae.core.pretext import PretextTask
from mmext_mrmae.core.probes import knn_predict
from tests.helpers import DEVICES, assert_all_get_gradients, no_host_reads
from tests.mrmae.small import ARCH, DECODER

GRID = (4, 6)


@pytest.fixture
def images():
    return torch.randn(2, 3, 64, 96)


@pytest.fixture
def mask():
    return Mask.from_scores(torch.rand(2, 24), GRID, 0.75)


def build(teachers=(), arch=ARCH, **switches):
    encoder = ConvViT(arch, (64, 96))
    return encoder, PretextTask(encoder.arch, teachers, decoder=DECODER, **switches)


def pixels_of(index):
    patches = torch.zeros(2, 24).scatter(1, index, 1).view(2, 1, *GRID)
    return F.interpolate(patches, scale_factor=16).bool().expand(-1, 3, -1, -1)


@pytest.mark.parametrize("masked_conv", [True, False])
def test_hidden_pixels_reach_the_student_only_without_masked_conv(images, mask, masked_conv):
    encoder, task = build(masked_conv=masked_conv)
    hidden = pixels_of(mask.hidden)
    latent = task(encoder, images.requires_grad_(), mask).latent
    changed = task(encoder, torch.where(hidden, torch.randn_like(images), images), mask).latent
    (latent * torch.randn_like(latent)).sum().backward()
    assert torch.equal(latent, changed) == masked_conv
    assert (images.grad[hidden] == 0).all() == masked_conv
    assert (images.grad[~hidden] != 0).all()


def test_without_masked_conv_the_stages_are_those_of_the_whole_image(images, mask):
    encoder, _ = build()
    outputs, _ = encoder.forward_visible(images, mask, [2], masked_conv=False)
    row, column = divmod(mask.visible[1, 3].item(), 6)
    expected = encoder(images)[0][1, :, 4 * row : 4 * row + 4, 4 * column : 4 * column + 4]
    assert_close(outputs[0][1, 3], expected.permute(1, 2, 0))


@pytest.mark.parametrize("loss", ["l2", "cosine"])
def test_losses_follow_the_equations_on_their_own_patches(images, mask, clip, dino, loss):
    encoder, task = build([clip, dino], mimic_loss=loss)
    for head in task.mimic_heads:
        nn.init.normal_(head.weight)
    output = task(encoder, images, mask)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]

    mimic = []
    for teacher, head in zip((clip, dino), task.mimic_heads, strict=True):
        tokens = teacher(images * std + mean, GRID).tokens
        for n, k in itertools.product(range(2), range(6)):
            p, t = head.weight @ output.latent[n, k] + head.bias, tokens[n, mask.visible[n, k]]
            if loss == "l2":
                mimic.append((p - (t - t.mean()) / t.std(unbiased=False)).square().mean())
            else:
                mimic.append((p / p.norm() - t / t.norm()).square().sum())
    pixel = []
    for n, k in itertools.product(range(2), range(18)):
        y, x = (16 * i for i in divmod(mask.hidden[n, k].item(), 6))
        t = images[n, :, y : y + 16, x : x + 16].permute(1, 2, 0).flatten()
        pixel.append((output.pixels[n, k] - (t - t.mean()) / (t.var() + 1e-6).sqrt()).square())

    assert_close(output.losses["loss_mimic"], 0.5 * torch.stack(mimic).mean())
    assert_close(output.losses["loss_reconstruction"], 0.5 * torch.stack(pixel).mean())


@pytest.mark.parametrize("mimic_at", ["encoder", "decoder"])
def test_the_mimic_loss_reaches_the_decoder_only_when_put_there(images, clip, mimic_at):
    encoder, task = build([clip], mimic_at=mimic_at)
    task(encoder, images).losses["loss_mimic"].backward()
    assert (task.decoder.mask_token.grad is not None) == (mimic_at == "decoder")
    assert task.pixel_head.weight.grad is None


@pytest.mark.usefixtures("forms")
def test_the_mimic_head_starts_at_the_first_mean_target_and_only_once():
    head, features, tokens = MimicHead(4, 6, "l2"), torch.randn(2, 3, 4), torch.randn(2, 3, 6)
    target = F.layer_norm(tokens, (6,), eps=1e-6)
    assert_close(
        head(features, head.targets(tokens)), target.var(dim=(0, 1), unbiased=False).mean()
    )
    resumed = MimicHead(4, 6, "l2")
    resumed.load_state_dict(head.state_dict())
    resumed.targets(-tokens)
    assert_close(resumed.bias.data, target.mean(dim=(0, 1)))


def test_focused_mimicking_keeps_the_most_attended_quarter(images, clip, dino):
    encoder, task = build([clip, dino])
    output = task(encoder, images)
    attention = sum(teacher(task.to_rgb(images), GRID).attention for teacher in (clip, dino))
    assert torch.equal(output.mask.visible, attention.topk(6).indices)


@pytest.mark.skipif(torch.__version__ < "2.4", reason="this torch's compiler is too old")
def test_the_student_compiles_as_one_graph(images, mask, clip):
    encoder, task = build([clip])
    nn.init.normal_(task.mimic_heads[0].weight)
    args = encoder, images, mask, [torch.randn(2, 6, clip.width)]
    results = []
    for student in (task.student, torch.compile(task.student, fullgraph=True, backend="eager")):
        losses = student(*args)[0]
        gradients = torch.autograd.grad(sum(losses.values()), [*encoder.parameters()])
        results.append((losses, gradients))
    assert_close(*results)


@gpu_forms()
def test_a_step_reads_nothing_back_from_the_device(images, clip, dino):
    encoder, task = build([clip, dino])
    with no_host_reads():
        sum(task(encoder, images).losses.values()).backward()


@pytest.mark.parametrize("device", DEVICES)
def test_teachers_run_in_bf16_under_mixed_precision(images, clip, dino, device):
    encoder, task = (module.to(device) for module in build([clip, dino]))
    for teacher in (clip, dino):
        kinds = set()
        with ExitStack() as stack, torch.autocast(device, torch.bfloat16):
            for layer in teacher.modules():
                if isinstance(layer, nn.Linear | nn.Conv2d):
                    note = layer.register_forward_hook(lambda *a, k=kinds: k.add(a[2].dtype))
                    stack.enter_context(note)
            task(encoder, images.to(device))
        assert kinds == {torch.bfloat16}


def test_sampling_is_proportional_and_without_replacement():
    p = torch.tensor([0.1, 0.2, 0.3, 0.4])
    mask = Mask.from_scores(selection_scores(p.expand(20_000, -1), "sample"), (2, 2), 0.5)
    second = torch.stack(
        [sum(p[j] * p[i] / (1 - p[j]) for j in {0, 1, 2, 3} - {i}) for i in range(4)]
    )
    assert_close(mask.visible[:, 0].bincount() / 20_000, p, rtol=0, atol=0.015)
    assert_close(mask.visible[:, 1].bincount() / 20_000, second, rtol=0, atol=0.015)


@pytest.mark.parametrize("selection", ["sample", "random"])
def test_drawn_masks_differ_between_steps(images, clip, selection):
    encoder, task = build([clip], selection=selection)
    assert not torch.equal(task(encoder, images).mask.visible, task(encoder, images).mask.visible)


def test_defaults_are_mrmae_with_a_teacher_and_convmae_without(clip):
    taught, plain = (PretextTask(get_arch("base"), t, decoder=DECODER) for t in ([clip], []))
    assert (taught.fused_layers, taught.selection) == ((3, 7, 10), "top")
    assert (plain.fused_layers, plain.selection) == ((10,), "random")
    assert (taught.reconstruction_weight, plain.reconstruction_weight) == (0.5, 1)


@pytest.mark.parametrize(
    "switches",
    [
        dict(),
        dict(arch="vit-tiny"),
        dict(masked_conv=False),
        dict(reconstruction_weight=0),
        dict(mimic_weight=0),
        dict(mimic_at="decoder", reconstruction_weight=0),
    ],
)
def test_no_switch_leaves_an_unused_parameter(images, clip, switches):
    encoder, task = build([clip], **switches)
    sum(task(encoder, images).losses.values()).backward()
    assert_all_get_gradients(nn.ModuleList([encoder, task]))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_gives_finite_fp32_losses_on_flat_patches(images, clip, device, dtype):
    if (device, dtype) == ("cpu", torch.float16) and torch.__version__ < "2.2":
        pytest.skip("this torch has no fp16 autocast on a CPU")
    encoder, task = (module.to(device) for module in build([clip]))
    images[0] = 2.5
    with torch.autocast(device, dtype):
        half = task(encoder, images.to(device))
    sum(half.losses.values()).backward()
    assert half.pixels.dtype == dtype
    assert_close(half.losses, task(encoder, images.to(device), half.mask).losses, rtol=0.02, atol=0)
    assert all(p.grad.isfinite().all() for p in encoder.parameters())


@pytest.mark.parametrize("device", DEVICES)
def test_bf16_gradients_stay_near_the_fp32_ones(images, device):
    encoder, task = model = nn.ModuleList(build([])).to(device)
    weights = [p for name, p in model.named_parameters() if name.endswith("weight")]
    with torch.autocast(device, torch.bfloat16):
        half = task(encoder, images.to(device))
    full = task(encoder, images.to(device), half.mask)
    gradients = (torch.autograd.grad(sum(out.losses.values()), weights) for out in (half, full))
    assert max((a - b).norm() / b.norm() for a, b in zip(*gradients, strict=True)) < 0.05


@pytest.mark.parametrize(
    ("switches", "cause"),
    [
        (dict(selection="top"), "needs a teacher"),
        (dict(selection="best"), "selection must be one of"),
        (dict(mask_ratio=75), "between 0 and 1"),
        (dict(mask_ratio=0.99), "leaves 0 of 24"),
        (dict(fused_layers=[0, 1]), "include the last"),
        (dict(fused_layers=4), "from 1 to 3"),
        (dict(reconstruction_weight=0), "one loss must be on"),
    ],
)
def test_bad_switches_name_the_cause(images, switches, cause):
    def run():
        encoder, task = build(**switches)
        task(encoder, images)

    with pytest.raises(ValueError, match=cause):
        run()


def test_the_image_hides_exactly_the_hidden_patches(clip):
    encoder, task = build([clip])
    images = (torch.rand(1, 3, 128, 128) - task.mean) / task.std
    image = torch.from_numpy(draw_pretext(task, encoder, images))[20:148, 4:]
    original, visible, _, restored = image.unflatten(1, (4, 132))[:, :, :128].unbind(1)
    shown = torch.zeros(64, dtype=torch.bool)
    shown[task(encoder, images).mask.visible[0]] = True
    for panel in (visible, restored):
        same = (panel == original).view(8, 16, 8, 48).all(3).all(1)
        assert torch.equal(same.flatten(), shown)


def test_knn_follows_its_definition():
    queries, gallery, labels = torch.randn(300, 5), torch.randn(40, 5), torch.randint(4, (40,))
    expected = []
    for query in queries:
        nearest = F.cosine_similarity(query[None], gallery).topk(7)
        expected.append(labels[nearest.indices].bincount((nearest.values / 0.07).exp()).argmax())
    assert torch.equal(knn_predict(queries, gallery, labels, k=7), torch.stack(expected))
