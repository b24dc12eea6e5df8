"""Layers that change no value: they hand on a blob or a parameter as it is."""

import math

from netconf.layers.layer import Layer
from netconf.layers.param import Role
from netconf.layers.registry import serves
from netconf.plan.plan import Plan


@serves("kBridgeSrc", "kBridgeDst")
class Identity(Layer):
    def setup(self) -> None:
        self.add_output(self.x)


@serves("kSplit")
class Split(Identity):
    """Any blob may have several readers, whose gradients add up, so there is nothing left to do."""

    conf_field = "split_conf"

    def setup(self) -> None:
        for _ in self.output_names:
            self.add_output(self.x).original = self.sources[0]


@serves("kSilence")
class Silence(Layer):
    """Has no output. Its sources count as read, so they are not outputs of the net."""

    source_count = (1, math.inf)

    def default_output_names(self) -> list[str]:
        return []

    def setup(self) -> None:
        pass


@serves("kParameter")
class Parameter(Layer):
    """A learned array, as a blob."""

    conf_field = "parameter_conf"
    source_count = (0, 0)
    mixes_samples = True  # each time step gets the whole array

    def setup(self) -> None:
        self.add_output(self.conf.shape)
        self.values = self.add_param(Role("weight", 0), self.y.shape)

    def compute_feature(self, plan: Plan) -> None:
        plan.assign(self.y, self.values.use(plan))

    def compute_gradient(self, plan: Plan) -> None:
        self.values.add_gradient(plan, plan.gradient(self.y))
