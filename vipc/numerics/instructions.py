"""Write the graph's expressions as LLVM instructions, each where it is first needed."""

import struct
from collections import ChainMap, Counter
from functools import cache
from typing import Any, NamedTuple

from vipc.numerics.graph import Entry, Node, casadi, column
from vipc.numerics.tape import Load
from vipc.numerics.trigonometry import sine_or_cosine

_ARITHMETIC = {"ADD": "fadd", "SUB": "fsub", "MUL": "fmul", "DIV": "fdiv"}
_COMPARISONS = {"LT": "olt", "LE": "ole", "EQ": "oeq", "NE": "une"}
_INTRINSICS = {"SQRT", "FABS", "FLOOR", "CEIL", "RINT", "COPYSIGN", "EXP", "LOG", "POW"}


class Operation(NamedTuple):
    name: str
    operands: tuple[int, ...] = ()
    constant: float = 0.0


@cache
def _operation_names() -> dict[int, str]:
    names = {getattr(casadi, name): name[3:] for name in dir(casadi) if name.startswith("OP_")}
    return names | {casadi.OP_CONSTPOW: "POW"}


class Instructions:
    """`number` and `truth` are the types of a value in all lanes. Expressions are known by their place
    in CasADi's list, after it has merged those that are equal.
    """

    def __init__(self, statements: list[Any], lanes: int) -> None:
        self.lanes, self.reorders = lanes, False
        self.number, self.truth = (f"<{lanes} x {kind}>" if lanes > 1 else kind for kind in ("double", "i1"))
        self.true = "splat (i1 true)" if lanes > 1 else "true"
        self.computed: ChainMap[int, str] = ChainMap()
        self.declarations: dict[str, None] = {}
        self._lines: list[str] = []
        self._names = 0
        self._operations: list[Operation] = []
        self._places: dict[Node, int] = {}
        symbols = [each.value for each in statements if isinstance(each, Load)]
        symbols += [each.counter.value for each in statements if hasattr(each, "counter")]
        values = (getattr(each, "value", None) for each in statements if not isinstance(each, Load))
        fixed = [each for each in statements if isinstance(each, Load) and each.buffer.kind == "parameters"]
        self._fixed = {each.value for each in fixed}
        self._read(symbols, list(dict.fromkeys(each for each in values if isinstance(each, Node))))
        self.operations = len(self._operations)

    def _read(self, symbols: list[Node], roots: list[Node]) -> None:
        function = casadi.Function("step", [column(symbols)], [column(roots)], {"cse": True})
        names, operations = _operation_names(), self._operations
        registers: dict[int, int] = {}
        for index in range(function.n_instructions()):
            name = names[function.instruction_id(index)]
            inputs, outputs = function.instruction_input(index), function.instruction_output(index)
            if name == "OUTPUT":
                self._places[roots[outputs[1]]] = registers[inputs[0]]
                continue
            if name == "INPUT":
                self._places[symbols[inputs[1]]] = len(operations)
            operands = () if name in ("INPUT", "CONST") else tuple(registers[each] for each in inputs)
            registers[outputs[0]] = len(operations)
            operations.append(
                Operation(name, operands, function.instruction_constant(index) if name == "CONST" else 0)
            )
        self._divide_once({self._places[each] for each in self._fixed if each in self._places})
        self._operations = [self._fused(each) for each in operations]

    def _divide_once(self, fixed: set[int]) -> None:
        """Multiply by a reciprocal, where a divisor serves several times or is fixed for the run."""
        operations, reciprocals = self._operations, {}
        uses = Counter(each.operands[-1] for each in operations if each.name in ("DIV", "INV"))
        for place, (name, operands, _) in enumerate(list(operations)):
            if name != "INPUT" and fixed.issuperset(operands):
                fixed.add(place)
            elif name == "DIV" and (operands[1] in fixed or uses[operands[1]] > 1):
                if (divisor := operands[1]) not in reciprocals:
                    reciprocals[divisor] = len(operations)
                    operations.append(Operation("INV", (divisor,)))
                operations[place] = Operation("MUL", (operands[0], reciprocals[divisor]))

    def _fused(self, operation: Operation) -> Operation:
        """Choices and multiply-adds. Fusing by rule gives the same bits wherever a step is compiled in."""
        if operation.name not in ("ADD", "SUB"):
            return operation
        (first, second), adds = operation.operands, operation.name == "ADD"
        left, right = self._operations[first], self._operations[second]
        if adds and left.name == right.name == "IF_ELSE_ZERO":
            for chosen, other in ((left, right), (right, left)):
                if self._operations[other.operands[0]] == Operation("NOT", chosen.operands[:1]):
                    return Operation("SELECT", (*chosen.operands, other.operands[1]))
        if not adds and right.name == "REMAINDER" and right.operands[0] == first:
            return Operation("RINT", (first,))  # which is the only way that a remainder gets into a graph
        if right.name == "MUL":
            return Operation("FMA" if adds else "FNMA", (*right.operands, first))
        if left.name == "MUL":
            return Operation("FMA" if adds else "FMS", (*left.operands, second))
        return operation

    def add(self, text: str) -> None:
        self._lines.append(text)

    def label(self) -> str:
        self._names += 1
        return f"n{self._names}"

    def emit(self, instruction: str) -> str:
        name = f"%{self.label()}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def take(self) -> str:
        text, self._lines = "\n".join(self._lines), []
        return text

    def uses(self, symbol: Node) -> bool:
        return symbol in self._places

    def define(self, symbol: Node, name: str) -> None:
        self.computed[self._places[symbol]] = name

    def constant(self, value: float) -> str:
        bits = "0x" + struct.pack(">d", value).hex()
        return f"splat (double {bits})" if self.lanes > 1 else bits

    def spread(self, scalar: str) -> str:
        if self.lanes == 1:
            return scalar
        first = self.emit(f"insertelement {self.number} poison, double {scalar}, i32 0")
        return self.emit(
            f"shufflevector {self.number} {first}, {self.number} poison, <{self.lanes} x i32> zeroinitializer"
        )

    def lane(self, value: str, index: int) -> str:
        return value if self.lanes == 1 else self.emit(f"extractelement {self.number} {value}, i32 {index}")

    def any(self, holds: str) -> str:
        if self.lanes == 1:
            return holds
        return self.emit(
            f"icmp ne i{self.lanes} {self.emit(f'bitcast {self.truth} {holds} to i{self.lanes}')}, 0"
        )

    def select(self, holds: str, chosen: str, otherwise: str) -> str:
        return self.emit(f"select {self.truth} {holds}, {self.number} {chosen}, {self.number} {otherwise}")

    def condition(self, entry: Entry) -> str:
        return self._holds(self.value(entry))

    def value(self, entry: Entry) -> str:
        if not isinstance(entry, Node):
            return self.constant(entry)
        waiting, computed = [self._places[entry]], self.computed
        while waiting:
            operation = self._operations[place := waiting[-1]]
            if missing := [each for each in operation.operands if each not in computed]:
                waiting += missing[::-1]
            elif waiting.pop() not in computed:
                assert operation.name != "INPUT", "a value left the loop or the branch that it was made in"
                name, operands = operation.name, (computed[each] for each in operation.operands)
                computed[place] = (
                    self.constant(operation.constant) if name == "CONST" else self.apply(name, *operands)
                )
        return computed[self._places[entry]]

    def _holds(self, value: str) -> str:
        return self._compare("une", value, self.constant(0))

    def _compare(self, how: str, left: str, right: str) -> str:
        return self.emit(f"fcmp {how} {self.number} {left}, {right}")

    def _as_number(self, holds: str) -> str:
        return self.emit(f"uitofp {self.truth} {holds} to {self.number}")

    def _arithmetic(self, name: str, left: str, right: str) -> str:
        return self.emit(f"{_ARITHMETIC[name]}{' reassoc' * self.reorders} {self.number} {left}, {right}")

    def _call(self, function: str, kind: str, *operands: str) -> str:
        signature = f"{kind} @{function}({', '.join([kind] * len(operands))})"
        self.declarations[f"declare {signature} nounwind willreturn memory(none)"] = None
        arguments = ", ".join(f"{kind} {each}" for each in operands)
        return self.emit(f"call{' reassoc' * self.reorders} {kind} @{function}({arguments})")

    def _intrinsic(self, name: str, *operands: str) -> str:
        return self._call(f"llvm.{name}.{f'v{self.lanes}' * (self.lanes > 1)}f64", self.number, *operands)

    def _from_library(self, name: str, *operands: str) -> str:
        result = "poison"
        for index in range(self.lanes):
            value = self._call(name, "double", *(self.lane(each, index) for each in operands))
            if self.lanes == 1:
                return value
            result = self.emit(f"insertelement {self.number} {result}, double {value}, i32 {index}")
        return result

    def apply(self, name: str, *operands: str) -> str:
        """One of CasADi's operations, or one that was fused from them."""
        zero = self.constant(0)
        match name, operands:
            case "SIN" | "COS", (x,):
                return sine_or_cosine(self, name, x)
            case "FMA", _:
                return self._intrinsic("fmuladd", *operands)
            case "FNMA", (a, b, c):
                return self._intrinsic("fmuladd", self.emit(f"fneg {self.number} {a}"), b, c)
            case "FMS", (a, b, c):
                return self._intrinsic("fmuladd", a, b, self.emit(f"fneg {self.number} {c}"))
            case "NEG", (x,):
                return self.emit(f"fneg {self.number} {x}")
            case "SQ" | "TWICE", (x,):
                return self._arithmetic("MUL" if name == "SQ" else "ADD", x, x)
            case "INV", (x,):
                return self._arithmetic("DIV", self.constant(1), x)
            case "FMIN" | "FMAX", (a, b):  # a NaN on the left gives the right one, so a clip always holds
                return self.select(self._compare("olt" if name == "FMIN" else "ogt", a, b), a, b)
            case "SELECT", (holds, a, b):
                return self.select(self._holds(holds), a, b)
            case "IF_ELSE_ZERO", (holds, x):
                return self.select(self._holds(holds), x, zero)
            case "NOT", (x,):
                return self._as_number(self._compare("oeq", x, zero))
            case "AND" | "OR", (a, b):
                return self._as_number(
                    self.emit(f"{name.lower()} {self.truth} {self._holds(a)}, {self._holds(b)}")
                )
            case "SIGN", (x,):
                signed = self._intrinsic("copysign", self.constant(1), x)
                return self.select(self._compare("one", x, zero), signed, x)
        if name in _ARITHMETIC:
            return self._arithmetic(name, *operands)
        if name in _COMPARISONS:
            return self._as_number(self._compare(_COMPARISONS[name], *operands))
        return (self._intrinsic if name in _INTRINSICS else self._from_library)(name.lower(), *operands)
