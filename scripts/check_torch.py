"""Compares the stand-in for torch with the real one, over generated arguments.

    PYTHONPATH=python PEERS/bin/python scripts/check_torch.py [--refused] [NAME ...]

Each function and method is called with many lists of arguments. Wherever torch gives an answer,
ours must give the same values, types, gradient and effect on its arguments, or else raise. Random
programs of views and writes are compared too, as are layers, optimisers, schedules and
distributions. Exits with 1 if any answer differs.
"""

import argparse
import collections
import itertools
import operator
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch as real

from ebbtide.compat import torch as ours

RNG = np.random.default_rng(0)
SQUARE = RNG.normal(size=(3, 3)) + 4 * np.eye(3)
FIRSTS = [
    RNG.normal(size=(2, 3)).astype("float32"),
    RNG.uniform(size=3),
    SQUARE,
    np.stack([SQUARE, 1.5 * SQUARE.T, 2 * SQUARE]),
    RNG.normal(size=(2, 1, 4)),
    np.array([0.0, np.nan, np.inf, -2.5, 0.5, 1.5]),
    np.array([0.0, 0.0, 0.0]),
    np.array(1.5),
    np.array([[3, -1, 2], [2, 2, 5]]),
    np.array([4, 1, 7], "int32"),
    np.array([True, False, True]),
    np.zeros((0, 3)),
]
MASK, PLACES = np.array([True, False, True]), np.array([[1, 0], [0, 0]])
LATERS = [0, 1, -1, 2, 5, 0.5, -2.0, True, False, None, (0, 1), (), (3, -1), [2, 1], "fro", np.inf]
LATERS += [FIRSTS[1], SQUARE.T.copy(), np.array(0.3), MASK, PLACES, np.array([1, 0, 1])]
SECONDS = [0, 1, -1, 0.5, True, False, FIRSTS[1], PLACES, np.array([1, 0, 1])]
OPTIONS: list[dict[str, Any]] = [
    *({name: value} for name in ("dim", "axis") for value in (0, -1, (0, 1))),
    *({"dim": -1, name: True} for name in ("keepdim", "keepdims", "descending")),
    *({name: True} for name in ("upper", "as_tuple", "return_counts", "return_inverse", "right")),
    *({name: False} for name in ("unbiased", "left", "largest", "upper")),
    *({name: 2} for name in ("alpha", "decimals", "correction", "p", "ord", "min", "max", "nan")),
    *({name: 1} for name in ("diagonal", "offset", "p", "ord", "start_dim", "dims")),
    *({"rounding_mode": mode} for mode in ("floor", "trunc")),
    {"dtype": np.dtype("float64")},
    {"dtype": np.dtype("int64")},
    {"UPLO": "U"},
    {"upper": False, "left": False},
    {"upper": True, "unitriangular": True},
]
# Draws, values that are not set, signs that are free, and what is not a function of tensors.
SKIPPED = """backward bernoulli cuda data detach_ device dropout empty empty_like from_dlpack
manual_seed multinomial new_empty normal normal_ poisson rand rand_like randint randn randn_like
randperm save uniform_ get_rng_state get_num_threads no_grad enable_grad inference_mode finfo dtype
eigh qr svd Size grad load LinAlgError Generator seed initial_seed randint_like bernoulli_ new lstsq
use_deterministic_algorithms iinfo exponential_"""
Call = tuple[tuple[Any, ...], dict[str, Any]]


def calls() -> Iterator[Call]:
    for x in FIRSTS:
        yield from (((x, *rest), {}) for rest in [(), *((y,) for y in LATERS)])
        yield from (((x, *rest), {}) for rest in itertools.product(SECONDS, SECONDS))
        yield from (((x, 1, PLACES, last), {}) for last in (2.0, FIRSTS[0], True))
        yield from (((x, *rest), {}) for rest in ((0, False, True), (1, 0, 2), (1, -1, 0), (x,)))
        for options in OPTIONS:
            yield from (((x, *rest), options) for rest in ((), (x,), (2,)))
        yield from ((([x, x], *rest), {}) for rest in ((), (0,), (-1,), (1,)))
    for numbers in ((3,), (2, 3), (0, 1, 5), (-1.5, 2, 3), (0, 1, 0.1), ((2, 1), 3), ([1.5, 2],)):
        yield from ((numbers, options) for options in [{}, *OPTIONS[-5:-3]])


def converted(x: Any, torch: Any) -> Any:
    if isinstance(x, list):
        return [converted(item, torch) for item in x]
    if isinstance(x, np.dtype):
        return getattr(torch, x.name)
    return torch.tensor(x) if isinstance(x, np.ndarray) else x


def plain(x: Any) -> list[Any]:
    if isinstance(x, (tuple, list)):
        return [part for item in x for part in plain(item)]
    return [np.array(x.detach().numpy() if hasattr(x, "detach") else x)]


def outcome(function: Callable[..., Any], call: Call, torch: Any, slope: bool) -> list[Any]:
    args = [converted(x, torch) for x in call[0]]
    if slope:
        args[0].requires_grad_()
    result = function(*args, **{name: converted(x, torch) for name, x in call[1].items()})
    if not slope:
        return plain(result) + plain(args[0])
    first = result[0] if isinstance(result, tuple) else result
    (first * torch.arange(1, first.numel() + 1).reshape(first.shape)).sum().backward()
    return plain(torch.zeros_like(args[0]) if args[0].grad is None else args[0].grad)


def agree(theirs: list[Any], mine: list[Any], slope: bool = False) -> bool:
    def same(a: Any, b: Any) -> bool:
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return False
        if a.dtype.kind != "f":
            return np.array_equal(a, b)
        known = np.isfinite(a) if slope else ...  # Where there is no slope, any will do.
        return np.allclose(a[known], b[known], 2e-4, 1e-5, equal_nan=True)

    return len(theirs) == len(mine) and all(map(same, theirs, mine))


def pairs() -> Iterator[tuple[str, Any, Any]]:
    """Each name, with torch's function and ours."""
    operators = "add sub mul truediv floordiv mod pow matmul and or xor eq lt neg abs getitem"
    special = {f"__{side}{name}__" for name in operators.split() for side in ("", "r", "i")}
    for name in dir(ours.Tensor):
        if name in special or not name.startswith("_"):
            yield f"Tensor.{name}", getattr(real.Tensor, name, None), getattr(ours.Tensor, name)
    for name in (*ours.__all__, "max", "pow", "sub", "div", "flatten", "reshape", "mul"):
        yield name, getattr(real, name), getattr(ours, name)
    for module in ("linalg", "special", "nn.functional"):
        theirs, mine = map(operator.attrgetter(module), (real, ours))
        for name in mine.__all__:
            yield f"{module}.{name}", getattr(theirs, name), getattr(mine, name)


def is_undefined(name: str, call: Call) -> bool:
    """Where torch's answer is an accident: NaN as an integer, unset memory, senseless types."""
    (first, *rest), options = call
    last, kinds = name.rpartition(".")[2], {x.dtype.kind for x in call[0] if hasattr(x, "dtype")}
    has_nan = first is FIRSTS[5] or any(x is np.inf for x in rest)
    is_whole = options.get("dtype") == "int64" or last in ("int", "long", "IntTensor", "LongTensor")
    return (
        (
            has_nan
            and (is_whole or last in ("copy_", "to", "type_as", "unique", "full_like", "new_full"))
        )
        or (is_whole and last in ("arange", "nanmean", "linspace", "logspace"))
        or (last.endswith("Tensor") and isinstance(first, int))
        or (first is FIRSTS[-1] and len(kinds) > 1)
        or (last.startswith("__r") and any(isinstance(x, np.ndarray) for x in rest))
        or (last.startswith("logit") and bool(rest))
        or (last in ("byte", "ByteTensor") and first is not FIRSTS[1])  # Negative floats.
        or (last == "kthvalue" and first is FIRSTS[6])  # Any of equal values will do.
        or (last == "cov" and first is FIRSTS[7])
        or (has_nan and last in ("elu", "softplus") and bool(rest))
        or (
            last in ("block_diag", "elu", "mse_loss", "l1_loss")
            and first is FIRSTS[0]
            and bool(rest)
        )
        or (kinds == {"b"} and ("pow" in last or "alpha" in options))
        or last in ("searchsorted", "bucketize")  # None of the vectors is sorted.
        or (last == "type" and all(x is None for x in rest))
    )


def brief(call: Call) -> str:
    def text(x: Any) -> str:
        if isinstance(x, list):
            return f"[{', '.join(map(text, x))}]"
        return f"{x.dtype}{list(x.shape)}" if isinstance(x, np.ndarray) else repr(x)

    return ", ".join([*map(text, call[0]), *(f"{k}={v}" for k, v in call[1].items())])


def check_function(name: str, theirs: Any, mine: Any, counts: Any, show_refused: bool) -> None:
    shown: collections.Counter[str] = collections.Counter()
    for call, slope in itertools.product(calls(), (False, True)):
        first = call[0][0]
        is_array = isinstance(first, np.ndarray)
        if (name.startswith("Tensor.") and not is_array) or is_undefined(name, call):
            continue
        # Its slope in torch is not 0 in the triangle that it does not read.
        if slope and ("cholesky_inverse" in name or not any(first is x for x in FIRSTS[:5])):
            continue
        try:
            wanted = outcome(theirs, call, real, slope)
        except Exception:
            continue
        if wanted[0].dtype == object:  # Such as NotImplemented.
            continue
        try:
            found = outcome(mine, call, ours, slope)
            verdict = "agreed" if agree(wanted, found, slope) else "differed"
            detail = f"{wanted[0]!r:.70} but {found[0]!r:.70}"
        except Exception as error:
            verdict, detail = "refused", repr(error)[:140]
        counts[verdict] += 1
        if shown[verdict] < 2 and verdict in ("differed", show_refused and "refused"):
            shown[verdict] += 1
            print(*f"{verdict} {name}({brief(call)}){' slope' * slope}: {detail}".split())


STEPS = """v = t[1:]; v = t[..., ::2]; v = t[0]; v = t.transpose(0, -1); v = t.reshape(-1)
v = t.flatten(); v = t.contiguous(); v = t.detach(); v = t.data; v = t.unsqueeze(0)
v = t.diagonal(); v = t.chunk(2)[-1]; v = t.unbind()[0]; v = t[[0]]; v = t[0, ..., [0]]
v = t[torch.tensor(0)]; v = t.double(); t.add_(1); t *= 2; t[0] = k; t[t > 3] = -k; t[..., [0]] += k
t.data = (t + k).contiguous(); t.unsqueeze_(0); t.copy_(t.flip(0)); buffer[0] += k
v = t.clone().contiguous(); t[0][...] = k
v = torch.from_numpy(buffer); v = torch.as_tensor(buffer[1]); root.numpy()[1] = k"""


def run_program(seed: int, torch: Any, valid: list[bool]) -> list[Any]:
    """`valid` records the steps that torch accepts, and then chooses ours."""
    choose, buffer = random.Random(seed), np.arange(12.0).reshape(3, 4)
    tensors = [torch.tensor(buffer)]
    for k in range(14):
        step = choose.choice(STEPS.replace("\n", "; ").split("; "))
        names = {"torch": torch, "buffer": buffer, "k": k, "t": choose.choice(tensors)}
        names["root"] = tensors[0]
        if torch is real:
            try:
                exec(step, names)
            except Exception:
                names.clear()
            valid.append(bool(names))
        elif valid[k]:
            exec(step, names)
        tensors += [names["v"]] if "v" in names else []
    return [*plain(tensors), buffer]


# Each is given inputs of the shape after it.
LAYERS = """Linear(4, 2) 3,4; Conv1d(2, 4, 3, 2, 1, groups=2) 3,2,8
Conv1d(2, 1, (2,), padding='same') 2,5; Conv2d(2, 3, (2, 3), dilation=(2, 1)) 2,2,5,4
MaxPool1d(2) 2,3,7; MaxPool2d(3, 2) 2,3,7,5
AdaptiveMaxPool1d(1) 2,3,4; AdaptiveAvgPool2d((1, 1)) 2,3,4,2; LayerNorm(4) 3,4
LayerNorm((2, 4)) 3,2,4; BatchNorm1d(3) 5,3; BatchNorm2d(3) 2,3,2,2; Flatten() 2,3,4
Softmax(dim=0) 3,2; LogSoftmax(-1) 3,2; Softplus(2) 4,; LeakyReLU(0.2) 9,; Tanh() 4,; GELU() 4,"""
OPTIMISERS = """SGD(x, 0.1, 0.9, 0, 0.1, True); Adam(x, 0.1, (0.8, 0.9), 0.01, 0.1)
AdamW(x, 0.1)
Adamax(x, 0.1, eps=0.1); Adadelta(x, 2, 0.8, 0.01, 0.1); RMSprop(x, 0.1, 0.9, 0.01)
Adagrad(x, 0.1)"""
SCHEDULES = """StepLR(x, 2); MultiStepLR(x, [1, 3]); ExponentialLR(x, 0.5)
LinearLR(x, total_iters=3); CosineAnnealingLR(x, 4, 0.01)
CosineAnnealingWarmRestarts(x, 2, 2, 0.01)"""
FAMILIES = """Beta(x, 2); Chi2(x); Dirichlet(x); Exponential(x); Gamma(x, 2); Gumbel(x, 2)
HalfNormal(x); InverseGamma(x + 2, 2); Kumaraswamy(x, 2); Laplace(x, 2); LogNormal(x, 2)
Normal(x, 2); Normal(x, 2).expand((2, 3)); Independent(Normal(x, 2), 1); Pareto(x / 20, 3)
StudentT(x + 2, 1, 2); Uniform(-x, 2); Weibull(x, 2); NegativeBinomial(x, 0.3); Poisson(x)
NegativeBinomial(x, logits=x); Binomial(4, logits=x)"""


def entries(table: str) -> list[str]:
    return table.replace("\n", "; ").split("; ")


def run_layer(entry: str, torch: Any) -> list[Any]:
    code, _, shape = entry.rpartition(" ")
    layer, rng = eval(code, vars(torch.nn).copy()).double(), np.random.default_rng(0)
    x = torch.tensor(rng.normal(size=eval(shape)), requires_grad=True)
    for parameter in layer.parameters():
        parameter.data = torch.tensor(rng.normal(size=parameter.shape))
    y = layer(x)
    y.sin().sum().backward()
    return plain([y, x.grad, [p.grad for p in layer.parameters()], layer.eval()(x)])


def run_optimiser(entry: str, torch: Any) -> list[Any]:
    x = torch.tensor(FIRSTS[1], requires_grad=True)
    is_schedule = entry in entries(SCHEDULES)
    optimiser = eval("SGD(x, 0.1)" if is_schedule else entry, vars(torch.optim) | {"x": [x]})
    schedule = is_schedule and eval(entry, vars(torch.optim.lr_scheduler) | {"x": optimiser})
    for _ in range(8):
        optimiser.zero_grad()
        (x.sin() ** 3).sum().backward()
        optimiser.step()
        if schedule:
            schedule.step()
    return plain([x, [kept for name, kept in optimiser.state[x].items() if name != "step"]])


def run_family(entry: str, torch: Any) -> list[Any]:
    family = eval(entry, vars(torch.distributions) | {"x": torch.tensor(FIRSTS[1] + 0.5)})
    is_count = entry.startswith(("Neg", "Poi", "Bin"))
    at = torch.tensor(np.array([1.0, 0, 3] if is_count else [0.2, 0.3, 0.5]))
    shapes = family.batch_shape, family.event_shape, family.sample((2,)).shape
    return plain([family.log_prob(at), family.mean, family.variance, *map(list, shapes)])


def run_functions(entry: str, torch: Any) -> list[Any]:
    names = {"x": torch.tensor(SQUARE), "k": torch.tensor([2, 0, 2]), "F": torch.nn.functional}
    return plain(eval(entry, names | {"torch": torch}))


# Those that generated arguments seldom suit.
EXPRESSIONS = """F.cross_entropy(x, k); F.cross_entropy(x, x.softmax(1)); F.embedding(k[None], x)
F.binary_cross_entropy(x.sigmoid(), x.T.sigmoid()); x.index_add(1, k, x); x.addmm(x, x.T, beta=2)
torch.linalg.lstsq(x[:, :2], x).solution; torch.bucketize(x, x[0].sort().values)
torch.autograd.functional.hessian(lambda v: (v @ x).sin().sum(), x[0])
x.index_copy(0, k[:2], x[:2])
torch.autograd.functional.jacobian(lambda v: v.exp() @ x, x[:2]); torch.svd(x)[1]"""
WHOLES = {LAYERS: run_layer, OPTIMISERS: run_optimiser, SCHEDULES: run_optimiser}
WHOLES |= {FAMILIES: run_family, EXPRESSIONS: run_functions}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--refused", action="store_true", help="also list calls that we refuse")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    real.set_num_threads(1)
    counts: collections.Counter[str] = collections.Counter()
    for name, theirs, mine in pairs():
        last = name.rpartition(".")[2]
        is_chosen = last in args.names or not args.names
        if is_chosen and callable(theirs) and last not in SKIPPED.split() and last[:4] != "set_":
            check_function(name, theirs, mine, counts, args.refused)
    for seed in range(1000 if "views" in args.names or not args.names else 0):
        valid: list[bool] = []
        is_same = agree(run_program(seed, real, valid), run_program(seed, ours, valid))
        counts["agreed" if is_same else "differed"] += 1
        if not is_same:
            print("differed: the program of views and writes with seed", seed)
    for table, run in WHOLES.items() if "wholes" in args.names or not args.names else ():
        for entry in entries(table):
            is_same = agree(run(entry, real), run(entry, ours))
            counts["agreed" if is_same else "differed"] += 1
            if not is_same:
                print("differed:", entry)
    print(dict(counts))
    return int(counts["differed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
