"""Runs the reference on each set of inputs, and makes the truth for it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from gpubench._user_op import analysis, input_sets
from gpubench._user_op.calls import Calls
from gpubench._user_op.definition import Definition
from gpubench._user_op.errors import OpError, OpTooLarge
from gpubench._user_op.formats import lifted
from gpubench._user_op.layout import Spec, copy_of
from gpubench._user_op.signature import Signature, returned_tensors
from gpubench._user_op.tape import Recorder, Tape
from gpubench._user_op.truth import Truth, agree

_FRESH_SEED = 0x5EED
_DY_SEED = 0xD1
# A derived set is made gentler if the reference is inaccurate in more than this share of an output.
_INACCURATE_SHARE = 0.05


class Oracle:
    def __init__(
        self,
        definition: Definition,
        calls: Calls,
        signature: Signature,
        graded: Sequence[Spec],
        *,
        mode: str,
        device: torch.device,
        seed: int,
    ) -> None:
        self._definition, self._calls, self._signature, self._graded = definition, calls, signature, graded
        self._mode, self._device, self._seed = mode, device, seed
        self._intensities: dict[str, tuple[float, ...]] = {}
        self.given, tape = self._truth(calls.tensors, seed, is_given=True)
        self.flops = tape.flops
        self._require_determinism(tape)
        is_safe = not analysis.may_fault_on_other_values(tape)
        self._alterable = input_sets.alterable(calls.tensors) if is_safe else []

    def fresh(self) -> Truth:
        seed = self._seed + _FRESH_SEED
        arguments = self._calls.make_arguments(seed)
        if list(map(_outline, arguments)) != list(map(_outline, self._calls.arguments)):
            return self.given
        tensors = [item for item in arguments if isinstance(item, Tensor)]
        return self._truth_if_defined(tensors, seed) or self.given

    def derived(self, name: str) -> Truth | None:
        derivation = input_sets.DERIVATIONS[name]
        intensities = self._intensities.get(name, derivation.intensities) if self._alterable else ()
        for intensity in intensities:
            with self._calls.guarding("the truth", self._definition.reference):
                tensors = input_sets.derive(
                    derivation, intensity, self._calls.tensors, self._alterable, self._seed
                )
                truth = self._truth_if_defined(tensors, self._seed)
                if truth is None:
                    continue
                for target in truth.targets:
                    target.judge_only_where_accurate()
                is_inaccurate = any(
                    target.inaccurate_share > _INACCURATE_SHARE + given.nonfinite_share
                    for target, given in zip(truth.targets, self.given.targets, strict=True)
                )
                if intensity == intensities[-1] or not (is_inaccurate or truth.is_near_overflow()):
                    self._intensities[name] = (intensity,)
                    return truth
                del truth
        self._intensities[name] = ()
        return None

    def _truth_if_defined(self, tensors: list[Tensor], seed: int) -> Truth | None:
        try:
            return self._truth(tensors, seed, is_given=False)[0]
        except OpTooLarge:
            raise
        except OpError:
            return None

    def _truth(self, tensors: list[Tensor], seed: int, *, is_given: bool) -> tuple[Truth, Tape]:
        masks = self._calls.masks(self._signature, tensors)
        with self._calls.running("reference"):
            values = [*tensors, *self._dys(masks, seed)]
            copies = [copy_of(tensor) for tensor in values]
            recorder = Recorder(copies)
            real = self._run(copies, recorder)
            tape = recorder.finish(real)
            del copies
        with self._calls.guarding("the truth in fp64", self._definition.reference):
            # The reference may return a buffer that it keeps, and writes again in its next run.
            real = [copy_of(tensor, self._device) for tensor in real]
            names = [spec.name for spec in self._graded]
            truth = Truth(tape, values, real, names, self._graded_masks(masks, real), checks_bias=is_given)
        return truth, tape

    def _dys(self, masks: Sequence[Tensor | None], seed: int) -> list[Tensor]:
        generator = torch.Generator(self._device).manual_seed((seed + _DY_SEED) % 2**63)
        dys = []
        for index in self._signature.differentiable:
            spec, mask = self._signature.results[index], masks[index]
            drawn_as = lifted(spec.dtype) if spec.dtype.is_complex else torch.float32
            dy = torch.randn(spec.shape, generator=generator, dtype=drawn_as, device=self._device)
            dys.append((dy if mask is None else dy.masked_fill_(~mask, 0)).to(spec.dtype))
        return dys

    def _graded_masks(self, masks: list[Tensor | None], real: Sequence[Tensor]) -> list[Tensor | None]:
        if self._mode == "fwd":
            return masks
        gradients = real[-len(self._signature.leaves) :]
        is_partial = any(masks[index] is not None for index in self._signature.differentiable)
        # A gradient that no specified element contributes to is not specified either.
        live = [(gradient != 0) & ~gradient.isnan() if is_partial else None for gradient in gradients]
        return [*(masks if self._mode == "fwd_bwd" else []), *live]

    def _run(self, values: list[Tensor], recorder: Recorder | None = None) -> list[Tensor]:
        """The graded tensors, from the reference in the case's dtypes. It may change `values`."""
        count = len(self._calls.tensors)
        # The fused attention kernels have no fp64, and would hide their steps.
        with sdpa_kernel(SDPBackend.MATH), recorder or contextlib.nullcontext(), torch.no_grad():
            if self._mode == "fwd":
                graded = self._signature.results_of(returned_tensors(self._calls.reference(values)), values)
            else:
                results, outputs, leaves = self._signature.forward(self._calls.reference, values[:count])
                if recorder and self._mode == "bwd":
                    recorder.tape.flops = 0
                gradients = torch.autograd.grad(outputs, leaves, values[count:], materialize_grads=True)
                graded = [
                    *(results if self._mode == "fwd_bwd" else []),
                    *(item.to_dense() for item in gradients),
                ]
        if [(item.dtype, tuple(item.shape)) for item in graded] != [(s.dtype, s.shape) for s in self._graded]:
            raise self._not_deterministic(
                recorder.tape if recorder else Tape(), "the shapes of its outputs change"
            )
        return graded

    def _require_determinism(self, tape: Tape) -> None:
        with self._calls.running("reference", self._seed + 1):
            again = self._run([copy_of(tensor) for tensor in self.given.values])
            again = [tensor.detach().to(self._device) for tensor in again]
            atomics = analysis.may_use_narrow_atomics(tape) or not self.given.is_explained
            for target, tensor in zip(self.given.targets, again, strict=True):
                if tape.first_random_call is None:
                    is_same = agree(target.real, tensor, target.specified, narrow_atomics=atomics)
                else:
                    is_same = target.is_repeated_by(tensor)
                if not is_same:
                    raise self._not_deterministic(
                        tape, f"two runs on the same inputs differ in `{target.name}`"
                    )

    def _not_deterministic(self, tape: Tape, evidence: str) -> OpError:
        place = self._definition.place(self._definition.reference)
        if tape.first_random_call is None:
            return place.error(f"`reference` is not deterministic: {evidence}")
        return place.innermost(tape.first_random_call).error(
            f"`reference` is not deterministic: {evidence}; draw these random numbers in `inputs`"
        )


def _outline(argument: object) -> object:
    """What must stay the same in other inputs, because a provider has been bound to it."""
    return Spec.of("", argument) if isinstance(argument, Tensor) else repr(argument)
