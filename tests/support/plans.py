"""A small net with one of most things, and a way to see the plan that trains a net."""

import numpy as np

from netconf.backends.cpu.lowering import lower_ops
from netconf.backends.cpu.products.epilogue import join_epilogues
from netconf.backends.reference.backend import ReferenceBackend
from netconf.plan.fuse import optimise
from tests.support.draws import normal
from tests.support.jobs import inputs, job, layer, open_trainer
from tests.support.net_cases import NetCase


def small_net(first_layers=""):
    """`first_layers` is added to the settings of the convolution and the batch normalisation."""
    rng, shape = np.random.default_rng(0), (32, 3, 24, 24)
    text = job(
        inputs(label=shape[:1], x=shape),
        layer("conv", "kConvolution", conf=f"convolution_conf {{ num_filters: 18 pad: 1 }} {first_layers}"),
        layer("norm", "kBatchNorm", conf=first_layers),
        layer("relu", "kReLU"),
        layer("pool", "kPooling"),
        layer("drop", "kDropout"),
        layer("ip", "kInnerProduct", conf="innerproduct_conf { num_output: 10 }"),
        layer("loss", "kSoftmaxLoss", ["ip", "label"]),
        settings="updater { momentum: 0.9 weight_decay: 0.01 }",
    )
    return NetCase(text, [{"x": normal(rng, shape), "label": rng.integers(10, size=shape[0])} for _ in range(3)])


SMALL_NET = small_net()


class _Recorder(ReferenceBackend):
    def compile(self, plan):
        self.plan = plan
        return super().compile(plan)


def training_plan(case):
    open_trainer(case.job, recorder := _Recorder()).step(case.feeds[0])
    return recorder.plan


def cpu_stages(plan, target):
    ops = join_epilogues(optimise(plan.ops, plan.results), plan.results).ops
    return [stage for _, stages in lower_ops(target, ops) for stage in stages]


def variants_in(stages):
    return {step.launch.variant for stage in stages for work in stage for step in work.steps}


def run_plan(plan, backend, feed):
    """The program after one run on `feed`, an array for each tensor."""
    program = backend.compile(plan)
    for tensor, values in feed.items():
        program.write(tensor, values)
    program.run()
    return program


def noting_plans(backend):
    """The list to which `backend` will add each plan that it compiles."""
    plans, compile_plan = [], backend.compile
    backend.compile = lambda plan: plans.append(plan) or compile_plan(plan)
    return plans
