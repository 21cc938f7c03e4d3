"""Write a tape as LLVM code, for one run or for a vector of runs.

The entry point takes a table of 64-bit integers: the fields of `HEADER`, and then those of `POINTER`
for each array. It runs `count` steps for each of `groups` sets of runs, and returns how many of the last
set's it finished. "python" is the address of `PyObject_CallNoArgs`, and "callables" that of an array with
the object to call at each site. An exception there ends the run, and ctypes then raises it.
"""

from collections import ChainMap
from typing import Any

from vipc.numerics.graph import Entry
from vipc.numerics.instructions import Instructions
from vipc.numerics.tape import Buffer, Call, Convert, Halt, Index, Load, Loop, Store, Until, When, walk

HEADER = ("count", "groups", "cursor", "python", "callables")
POINTER = ("address", "group", "step", "entry")  # the last three are strides in bytes

LIGHT = 1500  # operations of the largest step whose state stays in registers from one sample to the next
VECTORIZED = 12  # statements in the longest body of a loop that is worth turning into vector instructions
_HINTS = """!0 = !{!"llvm.loop.vectorize.enable", i1 false}
!1 = !{!"llvm.loop.vectorize.predicate.enable", i1 true}
!2 = !{!"llvm.loop.interleave.count", i32 1}"""


class Lowering:
    """`text` is the module. Its pointer 0 must be to `scratch` zeros for each lane."""

    def __init__(self, statements: list[Any], lanes: int) -> None:
        self.lanes, self.scratch = lanes, 0
        self._statements = _without_dead_stores(statements)
        self._everything = everything = list(walk(self._statements))
        self._code = code = Instructions(everything, lanes)
        self._emit, self._add = code.emit, code.add
        accesses = [each for each in everything if isinstance(each, Load | Store)]
        self.calls = [each for each in everything if isinstance(each, Call)]
        exchanged = [buffer for call in self.calls for buffer in (call.arguments, call.results)]
        self._buffers = {
            buffer: f"%b{index}"
            for index, buffer in enumerate(dict.fromkeys([each.buffer for each in accesses] + exchanged))
        }
        # What no counter indexes can live in registers for the whole run.
        written = {each.buffer for each in accesses if isinstance(each, Store)}
        indexed = {each.buffer for each in accesses if each.address.terms}
        self._is_light = code.operations <= LIGHT
        kinds = ("scratch", "state") if self._is_light else ("scratch",)
        self._local = dict.fromkeys(b for b in self._buffers if b.kind in kinds and b in written - indexed)
        self._handed = [b for b in self._buffers if b.kind != "constant"]
        self._handed = [b for b in self._handed if b.kind == "state" or b not in self._local]
        for buffer in self._handed:
            if buffer.pointer < 0:
                buffer.pointer, buffer.offset = 0, self.scratch
                self.scratch += -(-buffer.size * (1 + (buffer.kind == "exchange")) // 8) * 8
        self.pointers = {buffer.pointer for buffer in self._handed}
        self._hints = [_HINTS]
        self._counters: dict[Any, str] = {}
        self._mask, self._branches = "", 0
        self.text = "\n".join(
            [*self._constants(), self._steps(), self._entry(), *code.declarations, *self._hints]
        )

    def _constants(self) -> list[str]:
        return [
            f"@{name[1:]} = private constant [{buffer.size} x i64] [i64 "
            + ", i64 ".join(map(str, buffer.known.view("int64").tolist()))
            + "]"
            for buffer, name in self._buffers.items()
            if buffer.kind == "constant" and buffer.known is not None
        ]

    def _steps(self) -> str:
        """Its stack is aligned, as spilled vectors would otherwise straddle cache lines."""
        code, parameters = self._code, ["i64 %count", "ptr %python", "ptr %callables"]
        for buffer in self._handed:
            name = self._buffers[buffer]
            parameters.append(f"ptr {name}" if buffer.kind == "exchange" else f"ptr noalias {name}")
            parameters += [f"i64 {name}.step", f"i64 {name}.entry"] * bool(buffer.width)
        self._add(
            f"define internal i64 @steps({', '.join(parameters)}) noinline nounwind alignstack(64) {{\nstart:"
        )
        cells = [(buffer, cell) for buffer in self._local for cell in range(buffer.size)]
        for buffer, cell in cells:
            self._add(f"{self._buffers[buffer]}.{cell} = alloca {code.number}")
        for index in range(sum(isinstance(each, Loop | Until) for each in self._everything)):
            self._add(f"%counter{index} = alloca i64\n%active{index} = alloca {code.truth}")
        self._loops = 0
        self._add("%done = alloca i64\nstore i64 0, ptr %done")
        kept = [
            (f"{self._buffers[b]}.{cell}", self._place(b, Index(cell)))
            for b, cell in cells
            if b.kind == "state"
        ]
        for register, place in kept:
            self._copy(place, register)
        self._add("br label %step\nstep:\n%now = load i64, ptr %done\n%more = icmp slt i64 %now, %count")
        self._add("br i1 %more, label %body, label %end\nbody:")
        self._block(self._statements)
        self._add("%next = add nsw i64 %now, 1\nstore i64 %next, ptr %done")
        self._add(f"br label %{'step' if self._is_light else 'end'}\nend:")
        for register, place in kept:
            self._copy(register, place)
        self._add("%finished = load i64, ptr %done\nret i64 %finished\n}")
        return code.take()

    def _copy(self, source: str, target: str) -> None:
        value = self._emit(f"load {self._code.number}, ptr {source}, align 8")
        self._add(f"store {self._code.number} {value}, ptr {target}, align 8")

    def _entry(self) -> str:
        emit = self._emit

        def field(index: int) -> str:
            return emit(f"load i64, ptr {emit(f'getelementptr i64, ptr %table, i64 {index}')}")

        self._add("define i64 @run(ptr %table) nounwind {\nstart:")
        count, groups, cursor, *addresses = map(field, range(len(HEADER)))
        self._add("br label %each\neach:\n%group = phi i64 [0, %start], [%following, %next]")
        self._add("br label %some\nsome:\n%before = phi i64 [0, %each], [%done, %some]")
        left, row = emit(f"sub i64 {count}, %before"), emit(f"add i64 {cursor}, %before")
        arguments = [f"i64 {left}", *(f"ptr {emit(f'inttoptr i64 {each} to ptr')}" for each in addresses)]
        bases = {}
        for pointer in self.pointers:
            first = len(HEADER) + len(POINTER) * pointer
            address, group, step, entry = map(field, range(first, first + len(POINTER)))
            for stride, times in ((group, "%group"), (step, row)):
                address = emit(f"add i64 {address}, {emit(f'mul i64 {stride}, {times}')}")
            bases[pointer] = emit(f"inttoptr i64 {address} to ptr"), step, entry
        for buffer in self._handed:
            base, step, entry = bases[buffer.pointer]
            offset = buffer.offset * (1 if buffer.shared else self.lanes)
            arguments.append(f"ptr {emit(f'getelementptr double, ptr {base}, i64 {offset}')}")
            arguments += [f"i64 {step}", f"i64 {entry}"] * bool(buffer.width)
        taken = emit(f"call i64 @steps({', '.join(arguments)})")
        self._add(f"%done = add i64 %before, {taken}")
        again = emit(f"and i1 {emit(f'icmp slt i64 %done, {count}')}, {emit(f'icmp ne i64 {taken}, 0')}")
        self._add(f"br i1 {'false' if self._is_light else again}, label %some, label %next")
        self._add("next:\n%following = add i64 %group, 1")
        more = emit(
            f"and i1 {emit(f'icmp slt i64 %following, {groups}')}, {emit(f'icmp eq i64 %done, {count}')}"
        )
        self._add(f"br i1 {more}, label %each, label %end\nend:")
        moved, place = (
            emit(f"add i64 {cursor}, %done"),
            f"getelementptr i64, ptr %table, i64 {HEADER.index('cursor')}",
        )
        self._add(f"store i64 {moved}, ptr {emit(place)}\nret i64 %done\n}}")
        return self._code.take()

    def _integer(self, index: Index) -> str:
        total = str(index.offset)
        for counter, stride in index.terms:
            total = self._emit(
                f"add nsw i64 {total}, {self._emit(f'mul nsw i64 {self._counters[counter]}, {stride}')}"
            )
        return total

    def _place(self, buffer: Buffer, address: Index) -> str:
        name, emit = self._buffers[buffer], self._emit
        if not buffer.width:
            base = f"@{name[1:]}" if buffer.kind == "constant" else name
            kind = "double" if buffer.shared else self._code.number
            return emit(f"getelementptr inbounds {kind}, ptr {base}, i64 {self._integer(address)}")
        ahead, entry = (
            Index(part(address.offset), tuple((counter, part(stride)) for counter, stride in address.terms))
            for part in (lambda cell: cell // buffer.width, lambda cell: cell % buffer.width)
        )
        rows = emit(f"mul i64 {emit(f'add i64 %now, {self._integer(ahead)}')}, {name}.step")
        offset = emit(f"add i64 {rows}, {emit(f'mul i64 {self._integer(entry)}, {name}.entry')}")
        return emit(f"getelementptr i8, ptr {name}, i64 {offset}")

    def _cell(self, buffer: Buffer, address: Index) -> str:
        local = buffer in self._local
        return f"{self._buffers[buffer]}.{address.offset}" if local else self._place(buffer, address)

    def _block(self, statements: list[Any], last: Entry | None = None) -> str:
        """What is computed in a block is not there after it. Returns `last` as a truth value."""
        code = self._code
        code.computed = code.computed.new_child()
        for each in statements:
            getattr(self, f"_{type(each).__name__.lower()}")(each)
        result = "" if last is None else code.condition(last)
        code.computed = ChainMap(*code.computed.maps[1:])
        return result

    def _load(self, load: Load) -> None:
        code = self._code
        if code.uses(load.value):
            kind = "double" if load.buffer.shared else code.number
            value = self._emit(f"load {kind}, ptr {self._cell(load.buffer, load.address)}, align 8")
            code.define(load.value, code.spread(value) if load.buffer.shared else value)

    def _store(self, store: Store) -> None:
        code = self._code
        value, place = code.value(store.value), self._cell(store.buffer, store.address)
        if self._mask and store.buffer.branches < self._branches:
            old = self._emit(f"load {code.number}, ptr {place}, align 8")
            value = code.select(self._mask, value, old)
        self._add(f"store {code.number} {value}, ptr {place}, align 8")

    def _count(self, counter: Any, integer: str) -> None:
        self._counters[counter] = integer
        if self._code.uses(counter.value):
            self._code.define(counter.value, self._code.spread(self._emit(f"sitofp i64 {integer} to double")))

    def _convert(self, convert: Convert) -> None:
        first = self._code.lane(self._code.value(convert.value), 0)
        self._count(convert.counter, self._emit(f"fptosi double {first} to i64"))

    def _loop(self, loop: Loop | Until) -> None:
        code, index, outer = self._code, self._loops, (self._mask, self._branches, self._code.reorders)
        self._loops += 1
        start, stop = (loop.start, loop.stop) if isinstance(loop, Loop) else (Index(), Index(loop.most))
        stop_at = self._integer(stop)
        self._add(f"store i64 {self._integer(start)}, ptr %counter{index}")
        self._add(f"store {code.truth} {self._mask or code.true}, ptr %active{index}")
        self._add(f"br label %test{index}\ntest{index}:")
        now = self._emit(f"load i64, ptr %counter{index}")
        more = self._emit(f"icmp slt i64 {now}, {stop_at}")
        self._add(f"br i1 {more}, label %loop{index}, label %after{index}\nloop{index}:")
        self._count(loop.counter, now)
        self._add(f"store i64 {self._emit(f'add nsw i64 {now}, 1')}, ptr %counter{index}")
        if isinstance(loop, Loop):
            code.reorders = loop.reorders
            self._block(loop.body)
            self._add(f"br label %test{index}, !llvm.loop {self._hint(loop)}")
        else:
            active = self._emit(f"load {code.truth}, ptr %active{index}")
            self._mask, self._branches = active * (self.lanes > 1), self._branches + 1
            going_on = self._emit(f"xor {code.truth} {self._block(loop.body, loop.value)}, {code.true}")
            active = self._emit(f"and {code.truth} {active}, {going_on}")
            self._add(f"store {code.truth} {active}, ptr %active{index}")
            self._add(f"br i1 {code.any(active)}, label %test{index}, label %after{index}")
        self._add(f"after{index}:")
        self._mask, self._branches, code.reorders = outer

    _until = _loop

    def _hint(self, loop: Loop) -> str:
        name, plain = f"!{len(self._hints) + 2}", all(isinstance(each, Load | Store) for each in loop.body)
        short = plain and len(loop.body) <= VECTORIZED and self.lanes == 1
        self._hints.append(f"{name} = distinct !{{{name}, {'!1, !2' if short else '!0'}}}")
        return name

    def _when(self, when: When) -> None:
        code, outer, label = self._code, self._mask, self._code.label()
        holds = code.condition(when.value)
        holds = self._emit(f"and {code.truth} {outer}, {holds}") if outer else holds
        self._add(f"br i1 {code.any(holds)}, label %{label}, label %{label}.after\n{label}:")
        self._mask, self._branches = holds * (self.lanes > 1), self._branches + 1
        self._block(when.body)
        self._mask, self._branches = outer, self._branches - 1
        self._add(f"br label %{label}.after\n{label}.after:")

    def _halt(self, _: Halt) -> None:
        self._add(f"br label %end\n{self._code.label()}:")

    def _call(self, call: Call) -> None:
        label, site = self._code.label(), next(i for i, each in enumerate(self.calls) if each is call)
        callable_ = self._emit(
            f"load ptr, ptr {self._emit(f'getelementptr ptr, ptr %callables, i64 {site}')}"
        )
        failed = self._emit(f"icmp eq ptr {self._emit(f'call ptr %python(ptr {callable_})')}, null")
        self._add(f"br i1 {failed}, label %end, label %{label}\n{label}:")


def _without_dead_stores(statements: list[Any]) -> list[Any]:
    """Most temporaries are only ever read back while tracing."""
    read = {each.buffer for each in walk(statements) if isinstance(each, Load)}

    def kept(block: list[Any]) -> list[Any]:
        for each in block:
            if hasattr(each, "body"):
                each.body[:] = kept(each.body)
        return [
            each
            for each in block
            if not (isinstance(each, Store) and each.buffer.kind == "scratch" and each.buffer not in read)
        ]

    return kept(statements)
