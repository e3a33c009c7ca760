"""Whatever a model or a hook does, an accelerated run takes the plain run's steps."""

import copy
import logging
import os
import random
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from mmengine.model import BaseModel, MMDistributedDataParallel
from mmengine.optim import OptimWrapper
from torch import nn
from torch.testing import assert_close

from mmext.compat import IS_RECENT_TORCH
from mmext.engine import accelerator as module
from mmext.engine import graphs, static_steps
from mmext.engine.acceleration import Acceleration
from mmext.engine.accelerator import PATIENCE, Accelerator
from mmext.engine.fusing import MergedSteps
from tests.helpers import DEVICES, PROCESSES, assert_same_tensors, free_port

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3)
        self.drop = nn.Dropout2d(0.2)

    def forward(self, x):
        return x + self.drop(self.norm(self.conv(x)).tanh())


class Plain(BaseModel):
    """A toolbox's model, with a running memory."""

    def __init__(self, extra=lambda model, x: 1):
        super().__init__()
        torch.manual_seed(0)
        self.backbone = nn.Sequential(Block(), Block())
        self.register_buffer("memory", torch.zeros(3))
        self.weight, self.extra = 1.0, extra

    def forward(self, inputs, data_samples=None, mode="tensor"):
        return self.loss(inputs, data_samples)

    def loss(self, inputs, data_samples):
        return self.score(inputs, 1)

    def score(self, images, power):
        x = self.backbone(images)
        self.memory.lerp_(x.detach().mean((0, 2, 3)), 0.5)
        loss = (x - self.memory[:, None, None]).square().mean() ** power
        return dict(
            size=x.abs().mean(), loss_a=self.weight * loss * self.extra(self, x), loss_b=x.mean()
        )


class Static(Plain):
    power = 1

    def loss(self, inputs, data_samples):
        return self.step_losses(**self.step_inputs(inputs, data_samples))

    def step_inputs(self, inputs, data_samples):
        return dict(images=inputs + random.random(), power=self.power)

    def step_losses(self, images, power):
        return self.score(images, power)


@pytest.fixture
def log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("mmext"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("mmext"), "propagate", False)
    caplog.set_level(logging.INFO, "mmext")
    return caplog


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch._dynamo.reset()


def train(model, settings=None, steps=3, between=None, sides=None, length=None, wrap=None):
    """Return the state that a run ends with, and its plan. Nothing seeds it between steps."""
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    wrapper = OptimWrapper(torch.optim.SGD(model.parameters(), 0.1, momentum=0.5))
    accelerator = settings and Accelerator(model, wrapper.optimizer, settings, length or steps)
    trained, logged = wrap(model) if wrap else model, []
    for step in range(steps):
        if between:
            between(model, step)
        data = dict(inputs=torch.randn(4, 3, 4, sides[step] if sides else 4), data_samples=None)
        with accelerator.step() if accelerator else nullcontext():
            logged.append(torch.stack([*trained.train_step(data, wrapper).values()]).detach())
    draws = torch.tensor([random.random(), np.random.rand(), torch.rand(())])
    state = dict(model.state_dict(), logged=torch.stack(logged), draws=draws)
    return state, accelerator and accelerator.plan


def assert_same_run(make, settings, **options):
    expected, _ = train(make(), **options)
    found, plan = train(make(), settings, **options)
    assert_close(found, expected, rtol=2e-3, atol=2e-4)
    return plan


CHANGES = {
    "attribute": lambda m: setattr(m, "weight", 3.0),
    "class attribute": lambda m: setattr(type(m), "power", 2),
    "eval mode": lambda m: m.backbone[1].eval(),
    "frozen": lambda m: m.backbone[0].requires_grad_(False),
    "new buffer": lambda m: setattr(m, "memory", m.memory + 1),
    "new data": lambda m: setattr(m.backbone[0].conv.bias, "data", m.memory + 1),
    "new layer": lambda m: setattr(m.backbone[0], "drop", nn.Identity()),
    "hook": lambda m: m.backbone[0].norm.register_forward_hook(lambda _, __, y: 2 * y),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_steps_acts_at_once_and_is_captured_anew(recordings, device, change):
    plan = assert_same_run(
        lambda: type("Own", (Static,), {})().to(device),
        Acceleration(graph=True),
        steps=PATIENCE + 4,
        between=lambda model, step: step == 2 and CHANGES[change](model),
    )
    assert plan.graph
    assert [recording.replays for recording in recordings] == [3, 3]


@pytest.mark.parametrize("device", DEVICES)
def test_a_hook_on_a_parameter_acts_once(recordings, device, log):
    def between(model, step):
        if step == 1:
            model.backbone[0].conv.weight.register_hook(lambda grad: 3 * grad)

    settings = Acceleration(graph=True)
    assert_same_run(lambda: Static().to(device), settings, steps=PATIENCE + 2, between=between)
    assert "without a CUDA graph: a parameter has a hook" in log.text


def count(model, _):
    model.weight += 1
    return 1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        (lambda _, x: 1 + x.mean().item(), "needs the host for _local_scalar_dense"),
        (lambda _, x: x[x > 0].mean(), "needs the host for index"),
        (lambda _, x: torch.tensor([1.0, 2.0]).to(x.device).mean(), "needs the host"),
        (lambda *_: np.random.rand(), "draws random numbers on the host"),
        (lambda *_: random.random(), "draws random numbers on the host"),
        (count, "changes an attribute"),
    ],
)
def test_a_step_that_is_not_static_is_not_captured(recordings, log, device, extra, reason):
    assert not assert_same_run(lambda: Static(extra).to(device), Acceleration(graph=True)).graph
    assert f"without a CUDA graph: the step {reason}" in log.text
    assert not recordings


def test_unknown_code_is_captured_only_on_request(recordings, log, monkeypatch):
    class Subclass(Static):
        def loss(self, inputs, data_samples):
            return dict(super().loss(inputs, data_samples), loss_more=self.backbone(inputs).std())

    assert not train(Static(), Acceleration(graph="auto"), 1)[1].graph
    assert "would not run the Python in Static" in log.text
    assert not assert_same_run(Subclass, Acceleration(graph=True)).graph
    monkeypatch.setattr(static_steps, "_KNOWN_PACKAGES", static_steps._KNOWN_PACKAGES | {"tests"})
    assert train(Static(), Acceleration(graph="auto"), 1)[1].graph
    assert static_steps.foreign_code(Static(random.uniform)) == "Random.uniform"


def broken(graph, inputs):
    raise OSError("no C++ compiler")


def altered(forward=1.0, backward=1.0):
    class Alter(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * forward

        @staticmethod
        def backward(ctx, grad):
            return grad * backward

    return lambda graph, _: lambda *args: [Alter.apply(x) for x in graph(*args)]


@pytest.mark.parametrize(
    ("backend", "reason"),
    [
        (broken, "no C++ compiler"),
        (altered(forward=1.1), "without compiled blocks: the value of loss"),
        (altered(backward=1.1), "without compiled blocks: the gradient of backbone.0.conv.weight"),
        (altered(backward=torch.nan), "is nan from the plain step's"),
    ],
)
def test_a_faulty_compiler_is_named_and_leaves_no_trace(log, backend, reason):
    expected, _ = train(Static(count))
    found, plan = train(
        Static(count), Acceleration(compile=True, compile_options=dict(backend=backend))
    )
    assert not plan.compiled
    assert reason in log.text
    assert_same_tensors(found, expected)


def test_a_graph_that_misses_an_update_is_refused(log, recordings, monkeypatch):
    def forgetful(work):
        tape = record(work).replay
        tape.operations = [each for each in tape.operations if "lerp" not in str(each[0])]
        return tape

    record = graphs.RECORDERS["cpu"]
    monkeypatch.setitem(graphs.RECORDERS, "cpu", forgetful)
    assert not assert_same_run(Static, Acceleration(graph=True)).graph
    assert "without a CUDA graph: the " in log.text


@pytest.mark.parametrize("device", DEVICES)
def test_compiled_blocks_are_captured_and_the_model_stays_plain(recordings, log, device):
    def between(model, step):
        assert all("forward" not in vars(part) for part in model.modules())
        copy.deepcopy(model)

    # A dispatch mode, as a CPU's recording is, keeps the compiler from running.
    options = dict(backend="aot_eager") if device == "cpu" else {}
    graph = device == "cuda"
    settings = Acceleration(True, True, fused=True, graph=graph, compile_options=options)
    assert_same_run(lambda: Static().to(device), settings, between=between)
    assert f"channels-last, 2 compiled blocks, {'a CUDA graph, ' * graph}SGD." in log.text


def counting(calls):
    def backend(graph, _):
        return lambda *args: (calls.append(1), graph(*args))[1]

    return dict(backend=backend)


@pytest.mark.parametrize(
    ("sides", "length", "message", "compiled_steps"),
    [
        ([4] * 11 + [2, 4], 10**9, "Acceleration: 2 compiled blocks", 3),
        ([4] * 13, 13, "Not compiled: it would take about 15 s", 0),
        ([4, 2] + [4] * 11, 10**9, "Not compiled: the images' shapes vary", 0),
    ],
)
def test_only_the_usual_shape_of_a_long_run_is_compiled(
    log, monkeypatch, sides, length, message, compiled_steps
):
    monkeypatch.setattr(module, "IS_RECENT_TORCH", True)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    settings = Acceleration(compile="auto", compile_options=counting(calls := []))
    assert_same_run(Plain, settings, steps=13, sides=sides, length=length)
    assert message in log.text
    assert len(calls) == 2 * (compiled_steps + bool(compiled_steps))  # the self-check's too
    assert torch.backends.cudnn.benchmark == ("vary" not in message)


def test_a_hook_that_comes_after_compiling_runs():
    settings = Acceleration(compile=True, compile_options=dict(backend="eager"))
    assert_same_run(Static, settings, between=lambda m, step: step == 1 and CHANGES["hook"](m))


def rank(number, port):
    place = dict(RANK=number, WORLD_SIZE=2, MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
    os.environ.update({key: str(value) for key, value in place.items()})
    torch.distributed.init_process_group("gloo")

    def exchange(model, x):
        torch.distributed.all_reduce(total := x.detach().abs().mean())
        return total * (1 + number)

    for backends, compiles in (((broken, "eager"), False), (("eager", "eager"), True)):
        torch._dynamo.reset()
        options = dict(backend=backends[number])
        settings = Acceleration(True, True, fused=True, compile_options=options)
        plan = assert_same_run(lambda: Static(exchange), settings, wrap=MMDistributedDataParallel)
        assert bool(plan.compiled) == compiles
    torch.distributed.barrier()
    os._exit(0)


def test_two_processes_follow_one_plan_even_if_one_cannot_compile():
    port = free_port()
    ranks = [PROCESSES.Process(target=rank, args=(i, port), daemon=True) for i in (0, 1)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(300)
    assert [process.exitcode for process in ranks] == [0, 0]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD])
def test_merged_groups_follow_their_own_schedules_and_resumed_state(device, kind):
    def run(merges):
        torch.manual_seed(0)
        tensors = [nn.Parameter(torch.randn(2, 3, 2, 2, device=device)) for _ in range(4)]
        groups = [dict(params=[p], weight_decay=0.1 * (i > 0)) for i, p in enumerate(tensors)]
        optimizer = kind(groups, lr=0.1)
        for step in range(4):
            if step == 1:  # state from a version that laid this tensor out otherwise
                tensors[0].data = tensors[0].data.contiguous(memory_format=torch.channels_last)
                described = str(MergedSteps(optimizer)) if merges else None
            optimizer.param_groups[3]["lr"] = 0.1 if step < 2 else 0.3
            optimizer.zero_grad()
            sum(p.sin().sum() for p in tensors[: 2 if step == 0 else 4]).backward()
            optimizer.step()
        return tensors, optimizer.state_dict(), described

    (expected, state, _), (found, merged_state, described) = run(False), run(True)
    assert_close((found, merged_state["state"]), (expected, state["state"]), check_device=False)
    assert merged_state["param_groups"] == state["param_groups"]
    fused = "fused " * (IS_RECENT_TORCH and kind is not torch.optim.SGD)
    assert described == f"{fused}{kind.__name__} with 4 groups merged into 2"


@pytest.mark.parametrize(
    ("cfg", "device", "compiles", "graph"),
    [
        ({}, "cuda", "auto", "auto"),
        ({}, "cpu", False, False),
        (dict(accelerate=True), "cpu", "auto", "auto"),
        (dict(accelerate=False), "cuda", False, False),
        (dict(accelerate=dict(graph=False)), "cuda", "auto", False),
        (dict(accelerate=dict(compile=True)), "cpu", True, False),
        (dict(accelerate=False, compile={}), "cuda", True, False),
        (dict(compile=False), "cuda", False, "auto"),
    ],
)
def test_the_setting(cfg, device, compiles, graph):
    settings = Acceleration.of(cfg, device)
    assert (settings.compile, settings.graph) == (compiles, graph)


@pytest.mark.parametrize("setting", ["fast", dict(graphs=False), dict(graph="off")])
def test_a_slip_in_the_setting_is_refused(setting):
    with pytest.raises(ValueError, match="accelerate"):
        Acceleration.of(dict(accelerate=setting), "cpu")


@needs_cuda
def test_training_goes_on_after_a_capture_has_failed(log):
    def wait(model, x):
        torch.cuda.current_stream().synchronize()  # no dispatch mode sees it
        return 1

    assert not assert_same_run(lambda: Static(wait).cuda(), Acceleration(graph=True)).graph
    assert "without a CUDA graph" in log.text
    torch.cuda.empty_cache()
    assert assert_same_run(lambda: Static().cuda(), Acceleration(graph=True)).graph


@needs_cuda
def test_a_replay_follows_each_steps_seed_and_waits_for_nothing():
    def between(model, step):
        torch.manual_seed(step % 2)

    plan = assert_same_run(lambda: Static().cuda(), Acceleration(graph=True), between=between)
    packed = dict(images=torch.randn(4, 3, 4, 4, device="cuda"), power=1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        plan.graph.losses(packed)["loss_a"].backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_cuda
def test_no_graph_takes_the_memory_that_other_steps_need(log, monkeypatch):
    monkeypatch.setattr(graphs, "_ROOM", 1e15)
    assert not train(Static().cuda(), Acceleration(graph=True))[1].graph
    assert "free GB" in log.text


@needs_cuda
def test_tf32_ends_with_the_step():
    seen = []
    model = Static(lambda *_: seen.append(torch.backends.cuda.matmul.allow_tf32) or 1).cuda()
    assert train(model, Acceleration(tf32=True))[1].tf32
    assert seen[-1]
    assert not torch.backends.cuda.matmul.allow_tf32


def test_a_teacher_outside_the_module_tree_is_watched_and_put_back(recordings):
    def make():
        model = Static(lambda model, x: model.teachers[0](x).abs().mean())
        model.teachers = (Block().requires_grad_(False),)
        return model

    def between(model, step):
        model.teachers[0].train(step == 0)

    assert_same_run(make, Acceleration(graph=True), between=between)
