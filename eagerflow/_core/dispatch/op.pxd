cimport cython
from eagerflow._core.cache cimport Recent
from eagerflow._core.dispatch.plan cimport Plan, Recipe
from eagerflow._core.dispatch.registry cimport Op
from eagerflow._core.launch cimport launch
from eagerflow._core.machine cimport *
from eagerflow._core.memory.gate cimport admit_write, check_writable, finish_write, save
from eagerflow._core.memory.pool cimport allocate
from eagerflow._core.memory.reuse cimport is_unseen
from eagerflow._core.mode cimport Interpreter, Mode
from eagerflow._core.tape cimport Node, OpNode
from eagerflow._core.values.spec cimport Spec
from eagerflow._core.values.storage cimport Pending, Storage, contents_of, layout_of, storage_of
from eagerflow._core.values.tensor cimport TensorCore, history, wrap

cdef int _CONSTANT, _OPTIONAL, _OPERAND
cdef dict _NUMBER_SPECS

cdef class KernelOp(Op):
    cdef readonly object declaration, kernel_name, outputs, differentiable, on_complex, from_host, long_sum
    cdef readonly object multiply_adds, prepare, signature, parameters, variadic, writes, overwritable, rules
    cdef readonly bint moves, unrounded, wide_gradients, compares
    cdef public object function, into
    cdef readonly bytes roles
    cdef readonly Recent plans

    cpdef int role(self, Py_ssize_t position) except -1
    @cython.locals(plan=Plan, key=list)
    cpdef Plan plan(self, list signature, Spec target)
    @cython.locals(position=Py_ssize_t, last=Py_ssize_t, role=int, tensor=TensorCore, storage=Storage, edges=list)
    cpdef tuple unpack(self, list arguments, list values, list signature, Mode mode)
    @cython.locals(values=list, signature=list, edges=tuple, plan=Plan, node=OpNode, recipe=Recipe)
    @cython.locals(count=Py_ssize_t, reused=Py_ssize_t, interpreter=Interpreter, results=list)
    cpdef run(self, list arguments, Mode mode)
    @cython.locals(target=TensorCore)
    cdef admit_writes(self, list arguments)

@cython.locals(target=TensorCore)
cdef finish_writes(written, list arguments, list values, list specs)
@cython.locals(first=Py_ssize_t, index=Py_ssize_t, results=list, spec=Spec, plain=Spec, made_by=Node)
cpdef list wrap_outputs(Plan plan, list values, OpNode node)
@cython.locals(node=OpNode, saved=list, slot=Py_ssize_t, position=Py_ssize_t)
cpdef OpNode record(Recipe recipe, Plan plan, list arguments, tuple edges)
@cython.locals(recipe=Recipe, saved=list, slot=Py_ssize_t, position=Py_ssize_t, interpreter=Interpreter)
cpdef finish_recording(OpNode node, list results, Mode mode)
