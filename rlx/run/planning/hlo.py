"""Reading what a compiled program moves, from the compiler's text."""

import collections
import dataclasses
import math
import re
from collections.abc import Iterable, Iterator

_COMPUTATION = re.compile(r"^(?:ENTRY )?%([\w.-]+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?%[\w.-]+ = (.*?) ([a-z][\w-]*)\((.*)", re.MULTILINE)
_ARRAY = re.compile(r"[a-z]+(\d+)\[([\d,]*)\]")
_CALLEE = re.compile(r"(?:body|condition|calls|to_apply)=%([\w.-]+)")
_COLLECTIVES = ("all-gather", "all-reduce", "reduce-scatter", "all-to-all", "collective-permute")
# These hand on or change an array that exists already.
_IN_PLACE = {"parameter", "tuple", "get-tuple-element", "bitcast", "while", "opt-barrier"}
_IN_PLACE |= {"call", "conditional", "dynamic-update-slice", "scatter"}

Collectives = dict[str, tuple[int, int]]  # By kind: how many, and the largest one's bytes.


@dataclasses.dataclass(frozen=True)
class Instruction:
    kind: str
    shape: tuple[int, ...]  # Of its largest result.
    size: int  # That result's bytes.
    rest: str  # Its operands and attributes.


class Program:
    def __init__(self, text: str) -> None:
        self._computations = {
            name: [_parse(*parts) for parts in _INSTRUCTION.findall(body)]
            for name, body in _COMPUTATION.findall(text)
        }

    def instructions(self) -> list[Instruction]:
        return [each for body in self._computations.values() for each in body]

    def loop(self, scope: str) -> Instruction | None:
        """The `while` loop that was traced directly under this `jax.named_scope`."""
        loops = [
            i for i in self.instructions() if i.kind == "while" and f'{scope}/while"' in i.rest
        ]
        return loops[0] if len(loops) == 1 else None

    def inside(self, outer: Instruction, fused: bool = True) -> Iterator[Instruction]:
        """All that `outer` runs. Unless `fused`, a fusion counts as one instruction."""
        for name in _CALLEE.findall(outer.rest):
            for each in self._computations[name]:
                yield each
                if fused or each.kind != "fusion":
                    yield from self.inside(each, fused)

    def new_arrays(self, outer: Instruction) -> Iterator[Instruction]:
        """The instructions inside `outer` that write a whole array to memory."""
        for each in self.inside(outer, fused=False):
            parts = [each, *self.inside(each)] if each.kind == "fusion" else []
            updates = (p.kind in ("dynamic-update-slice", "scatter") for p in parts)
            if each.kind not in _IN_PLACE and not any(updates):
                yield each


def collectives(instructions: Iterable[Instruction]) -> Collectives:
    sizes = collections.defaultdict(list)
    for each in instructions:
        if each.kind in _COLLECTIVES:
            sizes[each.kind].append(each.size)
    return {kind: (len(found), max(found)) for kind, found in sorted(sizes.items())}


def _parse(result: str, kind: str, rest: str) -> Instruction:
    arrays = [(tuple(map(int, re.findall(r"\d+", d))), int(b)) for b, d in _ARRAY.findall(result)]
    size, shape = max(((math.prod(s) * bits // 8, s) for s, bits in arrays), default=(0, ()))
    return Instruction(kind.removesuffix("-start"), shape, size, rest)
