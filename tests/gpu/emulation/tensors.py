"""Tensors that report `cuda` and hold a CPU tensor, and the rules for operators on them."""

import functools

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

from tests.gpu.emulation.card import DEVICE, card

aten = torch.ops.aten

_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_TAKES_HOST_SCALARS = {aten.fill_, aten.masked_fill, aten.masked_fill_, *_INDEXING}
"""Besides the pointwise operators, these take a CPU tensor without dimensions as a number."""
_CONVOLUTIONS = {aten.convolution.default, aten.convolution_backward.default}


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        card.hold(values.untyped_storage())
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=DEVICE)
        tensor.values_on_host = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return run(operator, args, kwargs or {})

    # PyTorch does these without an operator, by reading memory that a wrapper does not have.
    def tolist(self):
        return self.cpu().tolist()

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        copy.__dict__ = self.__dict__ | copy.__dict__
        return copy

    def __repr__(self):
        return f"OnCard({self.values_on_host})"

    def record_stream(self, stream):
        """Memory is never reused early, as nothing runs late."""


class Rules(TorchDispatchMode):
    """Also sees the operators that make a tensor on the card from nothing, or from the host's."""

    @classmethod
    def _should_skip_dynamo(cls):
        """Nothing is compiled here, and hiding from the compiler slows every operator."""
        return False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return run(operator, args, kwargs or {})


def run(operator, args, kwargs):
    given = []
    plain_args = _unwrap(args, given)
    plain_kwargs = {name: _unwrap(value, given) for name, value in kwargs.items()}
    from_card = any(isinstance(each, OnCard) for each in given)
    to_card = from_card if kwargs.get("device") is None else kwargs["device"].type == "cuda"
    if not (from_card or to_card):
        return operator(*args, **kwargs)

    card.launched += 1
    if kwargs.get("device") is not None:
        plain_kwargs["device"] = torch.device("cpu")
    if operator is aten._to_copy.default:
        crosses, blocking = from_card != to_card, not kwargs.get("non_blocking")
    elif operator is aten.copy_.default:
        to_card = isinstance(args[0], OnCard)
        crosses, blocking = to_card != isinstance(args[1], OnCard), not any(args[2:])
    else:
        crosses = blocking = False
        if from_card:
            _check(operator, args, given)
    if operator in _CONVOLUTIONS:
        result = _convolve(operator, plain_args)
    else:
        result = operator(*plain_args, **plain_kwargs)
    if crosses and blocking:
        card.wait()
    elif crosses and not to_card:
        card.download_later(result)
    if not to_card:
        return result
    if torch.Tag.inplace_view in operator.tags:
        return return_and_correct_aliasing(operator, args, kwargs, args[0])
    # An operator that works in place returns the tensor that it was given.
    wrappers = {id(each.values_on_host): each for each in given if isinstance(each, OnCard)}
    return _wrap(result, wrappers if operator._schema.is_mutable else {})


def _check(operator, args, given):
    """Refuse what CUDA refuses, and wait where it waits."""
    on_host = [each for each in given if not isinstance(each, OnCard)]
    waits = _reads_values(operator)
    if operator.overloadpacket in _INDEXING and isinstance(args[0], OnCard):
        # Indices may come from the host, by a copy that waits. A mask is first counted.
        indices = [each for each in args[1] if each is not None]
        on_host = [each for each in on_host if not any(each is index for index in indices)]
        waits = any(not each.is_cuda or each.dtype == torch.bool for each in indices)
    written = args[0] if operator._schema.is_mutable else None
    for each in on_host:
        if each.dim() or each is written or not _takes_host_scalars(operator):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"cuda:0 and cpu! ({operator} got a CPU tensor of shape {list(each.shape)})"
            )
    if waits:
        card.wait()


@functools.cache
def _reads_values(operator):
    return bool(
        {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operator.tags}
    )


@functools.cache
def _takes_host_scalars(operator):
    return (
        torch.Tag.pointwise in operator.tags
        or operator.overloadpacket in _TAKES_HOST_SCALARS
        or operator.__name__.startswith("_foreach_")
    )


def _convolve(operator, args):
    """As cuDNN does: the sums are in fp32, and by default fp32 factors are rounded to TF32.

    The CPU's own bf16 kernel would leave part of the gradient unwritten on maps of one pixel.
    """
    dtype = args[0].dtype
    if dtype == torch.float32 and torch.backends.cudnn.allow_tf32:
        # TF32 keeps 10 of the mantissa's 23 bits.
        args[:2] = (((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(dtype) for x in args[:2])
    assert {each.dtype for each in args[:3] if each is not None} == {dtype}
    result = operator(*(None if each is None else each.float() for each in args[:3]), *args[3:])
    if isinstance(result, torch.Tensor):
        return result.to(dtype)
    return tuple(None if each is None else each.to(dtype) for each in result)


def _unwrap(value, found):
    """PyTorch's own `tree_map` would double the time of a test."""
    if isinstance(value, torch.Tensor):
        found.append(value)
        return value.values_on_host if isinstance(value, OnCard) else value
    if isinstance(value, list | tuple):
        return [_unwrap(each, found) for each in value]
    return value


def _wrap(value, wrappers):
    if isinstance(value, torch.Tensor):
        return wrappers[id(value)] if id(value) in wrappers else OnCard(value)
    if isinstance(value, list | tuple):
        return type(value)(_wrap(each, wrappers) for each in value)
    return value
