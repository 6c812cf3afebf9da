"""Noise that stands for the roundings of an honest implementation, in a replay of the reference."""

from __future__ import annotations

import functools
import math
import random

import torch
from torch import Tensor

from gpubench._user_op import analysis, operators
from gpubench._user_op.formats import FORMATS, FP32, Format, component, components, format_of
from gpubench._user_op.operators import Kind
from gpubench._user_op.tape import Step, Storage, Tape, View
from gpubench._user_op.target import NEGLIGIBLE

# The noise of one rounding, in units of eps. A real rounding's standard deviation is a quarter of this.
_SIGMA = 0.9
# No kernel adds more terms than this one after another.
_LONGEST_CHAIN = 4096
_POOL_SLACK = 1 << 16


class NoiseModel:
    """What all noisy replays of one tape share."""

    def __init__(self, tape: Tape, exact: set[Step], working: Format) -> None:
        self.tape, self.exact, self.working = tape, exact, working
        self._chains: dict[Step, float] = {}

    @functools.cached_property
    def final(self) -> set[Step]:
        return analysis.final_steps(self.tape)

    @functools.cached_property
    def on_data(self) -> set[Step]:
        data = analysis.downstream(self.tape, [view for view in self.tape.inputs if view.is_float])
        return {step for step in self.tape.steps if any(view.storage in data for view in step.operands)}

    @functools.cached_property
    def is_continuous(self) -> bool:
        return all(map(analysis.is_continuous, self.on_data))

    @functools.cached_property
    def choices(self) -> set[Storage]:
        return analysis.positions_found(self.tape)

    @functools.cached_property
    def pool(self) -> Tensor:
        """Normal deviates. A slice at a random place is far cheaper than new ones."""
        views = [view for step in self.tape.steps for view in (*step.operands, *step.results)]
        size = max(view.shape.numel() * (1 + view.dtype.is_complex) for view in views)
        device = self.tape.outputs[0].storage.device
        generator = torch.Generator(device).manual_seed(0)
        return torch.randn(
            size + _POOL_SLACK, generator=generator, dtype=torch.float32, device=device
        ).double()

    def growth(self, step: Step, operands: list[Tensor]) -> float:
        """How many roundings' worth of error another order of the step's sums gives."""
        if step not in self._chains:
            self._chains[step] = _terms(step, operands)
        return max(1.0, math.sqrt(min(self._chains[step], _LONGEST_CHAIN)) / 2)


def _terms(step: Step, operands: list[Tensor]) -> float:
    if step.kind is Kind.SCATTER:
        # With ones for the values, each sum counts its own terms.
        ones = {
            view: torch.ones_like(tensor) if view.is_float else tensor
            for view, tensor in zip(step.operands, operands, strict=True)
        }
        ones |= {view: ones[view].clone() for view in step.written}
        counts = step.call(step.arguments_with(ones))[0]
        return float(counts.abs().max()) if counts.numel() else 1
    floats = [view.shape for view in step.operands if view.is_float]
    if step.kind not in (Kind.SUM, Kind.FOREIGN) or not floats:
        return 1
    reduced = max(shape.numel() for shape in floats) / max(step.results[0].shape.numel(), 1)
    if len(floats) == 1 and reduced > 1 and reduced.is_integer():
        return reduced
    return max([reduced, *(size for shape in floats for size in shape)])


class Noise:
    """The noise of one replay. With `narrow`, every value made from the data is rounded to that format."""

    def __init__(self, model: NoiseModel, sample: int, narrow: Format | None) -> None:
        self._model, self._narrow = model, narrow
        self._random = random.Random(sample)
        self._saturates = sample % 2 == 0

    def operand(self, step: Step, view: View, tensor: Tensor) -> Tensor:
        if not view.is_float or step.kind is Kind.EXACT or step in self._model.exact:
            return tensor
        if step.kind is Kind.CAST:
            return self._before_cast(step, tensor)
        eps = self._model.working.eps
        if step.name in ("mul", "div") and not tensor.is_complex():
            # A relative error in a factor is one in the product, which gets its own.
            return tensor
        if step.kind is Kind.RANKING:
            # This is just enough to break ties, including those between values that underflow.
            return self._scaled(tensor, 2.0**-40).add_(self._deviates(tensor), alpha=NEGLIGIBLE)
        if step.kind is Kind.SUM or step.name in operators.HIDES_A_SUM:
            eps = max(eps * self._model.growth(step, []), self._narrow_eps(step))
        if tensor.is_complex():
            return torch.view_as_complex(self._scaled(components(tensor), eps))
        return self._scaled(tensor, eps)

    def results(self, step: Step, operands: list[Tensor], results: list[Tensor]) -> None:
        if step.kind in (Kind.EXACT, Kind.RANKING) or step in self._model.exact:
            return
        for view, tensor in zip(step.results, results, strict=True):
            if view.is_float and tensor.numel():
                self._round(step, view, components(tensor), operands)

    def _before_cast(self, step: Step, tensor: Tensor) -> Tensor:
        """A cast to an integer that overflows is undefined, so it may saturate as well as wrap."""
        dtype = step.results[0].dtype
        if self._saturates and dtype in (torch.int8, torch.uint8, torch.int16, torch.int32):
            return tensor.real.clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        return tensor

    def _narrow_eps(self, step: Step) -> float:
        return self._narrow.eps if self._narrow and step in self._model.on_data else 0.0

    def _round(self, step: Step, view: View, tensor: Tensor, operands: list[Tensor]) -> None:
        recorded, working = FORMATS[component(view.dtype)], self._model.working
        if step.kind is Kind.CAST:
            source = format_of(step.operands[-1].dtype)
            if source and source.eps >= recorded.eps and source.subnormal >= recorded.subnormal:
                return
        growth = self._model.growth(step, operands)
        eps = working.eps * growth * (2 if step.name in ("mul", "div") else 1)
        formats = [self._narrow] if self._narrow and self._narrow_eps(step) else []
        is_code = view.dtype.itemsize == 1
        if not is_code:
            formats.append(recorded)
        # The last rounding is what the ULPs of a grade are for.
        if step in self._model.final and step.kind not in (Kind.SCATTER, Kind.FOREIGN):
            formats = []
        tensor.mul_(self._factors(tensor, max([eps, *(item.eps for item in formats)])))
        if (subnormal := max((item.subnormal for item in formats), default=0)) > FP32.smallest_normal:
            size = tensor.abs().add_(self._deviates(tensor), alpha=_SIGMA * subnormal).clamp_(min=0)
            tensor.sign_().mul_(size)
        if step.kind in (Kind.SCATTER, Kind.FOREIGN):
            self._add_unseen_sums(step, tensor, operands, recorded, growth)
        self._add_cancellation(step, tensor, operands)
        if is_code and step not in self._model.final:
            # Every implementation quantises alike, so this error is no matter of chance.
            tensor.copy_(tensor.clamp(-recorded.largest, recorded.largest).to(view.dtype))

    def _add_unseen_sums(
        self, step: Step, tensor: Tensor, operands: list[Tensor], recorded: Format, growth: float
    ) -> None:
        size = tensor.abs().nan_to_num_(0, 0, 0)
        typical = size.mean(-1, keepdim=True)
        if step.kind is Kind.FOREIGN:
            error = typical * max(self._model.working.eps * growth, min(recorded.eps, 2.0**-10) / 4)
        else:
            eps = max(recorded.eps, self._model.working.eps)
            error = torch.maximum(size, typical).mul_(max(eps * growth, self._narrow_eps(step)))
        tensor.addcmul_(error, self._deviates(tensor), value=_SIGMA)

    def _add_cancellation(self, step: Step, tensor: Tensor, operands: list[Tensor]) -> None:
        sigma = 2 * _SIGMA * self._model.working.eps
        if step.name == "_softmax_backward_data":
            # Flash attention takes the sum that is subtracted here from its rounded output.
            gradient, weights = operands
            size = gradient.abs().nan_to_num_(0, 0, 0).mean(step.arguments["dim"], keepdim=True)
            size = torch.maximum(size, size.mean()) * weights
            eps = max(4 * self._model.working.eps, self._narrow_eps(step))
            tensor.addcmul_(size, self._deviates(tensor), value=_SIGMA * eps)
        elif step.name in ("_softmax", "_safe_softmax"):
            # Weights that are made from a stored logsumexp share its error, and need not sum to 1.
            peak = operands[0].amax(step.arguments["dim"], keepdim=True).nan_to_num_(0, 0, 0)
            tensor.mul_((peak * self._deviates(peak)).mul_(sigma).add_(1))
            if narrow_eps := self._narrow_eps(step):
                # The distance from the peak is an intermediate too.
                distance = (peak - operands[0]).nan_to_num_(0, 0, 0)
                tensor.addcmul_(distance.mul_(tensor), self._deviates(tensor), value=_SIGMA * narrow_eps / 2)
        elif step.name in operators.CANCELS_AT_ONE:
            tensor.add_(self._deviates(tensor), alpha=sigma)
        elif step.name in operators.CANCELS_AT_ARGUMENT:
            size = components(operands[0]).abs().nan_to_num_(0, 0, 0)
            if step.name in operators.SLOPES:
                argument = operands[1].nan_to_num(0, 0, 0)
                if narrow_eps := self._narrow_eps(step):
                    rise = torch.special.ndtr if step.name == "gelu_backward" else torch.sigmoid
                    tensor.addcmul_(
                        size * rise(argument), self._deviates(tensor), value=2 * _SIGMA * narrow_eps
                    )
                size = size * argument.abs_().clamp_(min=1)
            tensor.addcmul_(size, self._deviates(tensor), value=sigma)

    def _scaled(self, tensor: Tensor, eps: float) -> Tensor:
        # The copy keeps the strides, because some operators insist on a layout.
        return torch.mul(tensor, self._factors(tensor, eps), out=torch.empty_like(tensor))

    def _factors(self, like: Tensor, eps: float) -> Tensor:
        one = torch.ones((), dtype=torch.float64, device=like.device)
        return torch.add(one, self._deviates(like), alpha=_SIGMA * eps)

    def _deviates(self, like: Tensor) -> Tensor:
        start = self._random.randrange(_POOL_SLACK)
        return self._model.pool[start : start + like.numel()].view(like.shape).to(like.device)
