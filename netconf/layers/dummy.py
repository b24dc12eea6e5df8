"""Stand-ins for data, and for the missing ends of a net."""

from netconf.config.section import Section
from netconf.layers.layer import Context, Layer
from netconf.layers.registry import serves
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor


@serves("kFill")
class Fill(Layer):
    """A constant, or noise that is drawn anew in each pass: y = `value` + `std` · normal + `range` · uniform."""

    conf_field = "fill_conf"
    source_count = (0, 0)

    def setup(self) -> None:
        self.add_output([size * self.steps for size in self.conf.shape[:1]] + self.conf.shape[1:])

    def compute_feature(self, plan: Plan) -> None:
        normal = self.conf.std and self.conf.std * self.random.normal(self.y)
        uniform = self.conf.range and self.conf.range * self.random.uniform(self.y, draw=1)
        plan.assign(self.y, self.conf.value + normal + uniform)


@serves("kDummy")
class Dummy(Layer):
    """With `input` its output is noise. With `output` its gradient is: that of a loss with random coefficients."""

    conf_field = "dummy_conf"

    def __init__(self, spec: Section, context: Context) -> None:
        super().__init__(spec, context)
        self.source_count = (0, 0) if self.conf.input else (1, 1)
        if not spec.loss_weight:
            self.is_loss = self.conf.output

    @property
    def loss(self) -> Tensor:
        return self._loss if self.conf.output else self.y

    def setup(self) -> None:
        self._loss = Tensor.new(())
        if self.conf.input:
            self.required("shape")
            batch, *sample = self.conf.shape
            self.add_output((batch * self.steps, *sample))
        elif self.conf.shape:
            raise self.conf.error("expected input: true with it, since otherwise the shape is the source's", "shape")
        else:
            self.add_output(self.x)

    def compute_feature(self, plan: Plan) -> None:
        if self.conf.input:
            plan.assign(self.y, self.random.uniform(self.y))
        if self.conf.output:
            self._coefficients = self.random.uniform(self.y, draw=1) / self.steps
            plan.assign(self.loss, plan.sum(self._coefficients * self.y, self.y.axes))

    def compute_gradient(self, plan: Plan) -> None:
        if self.conf.output:
            plan.add_gradient(self.y, self._coefficients * plan.gradient(self.loss))
