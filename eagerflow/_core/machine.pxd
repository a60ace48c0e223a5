# The C side of machine.py, which is never compiled itself. The build turns an import from it into `start_machine()`.
cdef extern from *:
    """
    #define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
    #include <numpy/ndarrayobject.h>

    typedef struct { union { long long integer; double real; } at[24]; } Words;

    static inline PyObject* ef_array(PyObject* shape, PyObject* dtype, PyObject* strides, char* data, int flags) {
        npy_intp sizes[NPY_MAXDIMS], steps[NPY_MAXDIMS];
        const int rank = (int)PyTuple_GET_SIZE(shape);
        for (int dim = 0; dim < rank; ++dim) {
            sizes[dim] = PyLong_AsSsize_t(PyTuple_GET_ITEM(shape, dim));
            steps[dim] = PyLong_AsSsize_t(PyTuple_GET_ITEM(strides, dim));
            if (steps[dim] == -1 && PyErr_Occurred()) return NULL;
        }
        Py_INCREF(dtype);
        return PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr*)dtype, rank, sizes, steps, data, flags, NULL);
    }

    static inline PyObject* ef_array_on(PyObject* shape, PyObject* dtype, PyObject* buffer, Py_ssize_t start,
                                        PyObject* strides) {
        PyArrayObject* base = (PyArrayObject*)buffer;
        PyObject* array = ef_array(shape, dtype, strides, PyArray_BYTES(base) + start,
                                   PyArray_FLAGS(base) & NPY_ARRAY_WRITEABLE);
        if (array && PyArray_SetBaseObject((PyArrayObject*)array, Py_NewRef(buffer)) < 0) Py_CLEAR(array);
        return array;
    }

    static inline long long ef_jump(size_t function, const Words* words, int release) {
        PyThreadState* state = release ? PyEval_SaveThread() : NULL;
        const long long result = ((long long (*)(const Words*))function)(words);
        if (release) PyEval_RestoreThread(state);
        return result;
    }

    static inline PyObject* ef_instance(PyObject* base, PyObject* cls) {
        static PyObject* nothing;
        if (!nothing && !(nothing = PyTuple_New(0))) return NULL;
        return ((PyTypeObject*)base)->tp_new((PyTypeObject*)cls, nothing, NULL);
    }

    static inline PyObject* ef_owned_by(PyObject* source, PyObject* owner) {
        PyArrayObject* like = (PyArrayObject*)source;
        Py_INCREF(PyArray_DESCR(like));
        PyObject* array = PyArray_NewFromDescr(&PyArray_Type, PyArray_DESCR(like), PyArray_NDIM(like), PyArray_DIMS(like),
                                               PyArray_STRIDES(like), PyArray_DATA(like),
                                               PyArray_FLAGS(like) & NPY_ARRAY_WRITEABLE, NULL);
        if (array && PyArray_SetBaseObject((PyArrayObject*)array, Py_NewRef(owner)) < 0) Py_CLEAR(array);
        return array;
    }

    static inline PyObject* ef_type_attribute(PyObject* cls, PyObject* name) {
        PyObject* found = _PyType_Lookup((PyTypeObject*)cls, name);
        return Py_NewRef(found ? found : Py_None);
    }

    static PyObject *ef_searched, *ef_on_miss;

    static inline PyObject* ef_get_attribute(PyObject* self, PyObject* name) {
        PyObject *found = NULL, *key, *members, **place = _PyObject_GetDictPtr(self);
        if (!place || !*place || _PyType_Lookup(Py_TYPE(self), name)) {
            found = _PyObject_GenericGetAttrWithDict(self, name, NULL, 1);
        } else {
            PyObject* state = Py_NewRef(*place);
            found = PyDict_GetItemWithError(state, name);
            /* The dicts are usually the first entries, where they are found without hashing. */
            for (Py_ssize_t at = 0, next = 0; !found && at < PyTuple_GET_SIZE(ef_searched); ++at) {
                if (!PyDict_Next(state, &next, &key, &members) || key != PyTuple_GET_ITEM(ef_searched, at))
                    members = PyDict_GetItemWithError(state, PyTuple_GET_ITEM(ef_searched, at));
                if (!members || !(PyDict_CheckExact(members) || PyODict_CheckExact(members))) break;
                if (PyDict_GET_SIZE(members)) found = PyDict_GetItemWithError(members, name);
            }
            Py_XINCREF(found);
            Py_DECREF(state);
        }
        return found || PyErr_Occurred() ? found : PyObject_CallMethodOneArg(self, ef_on_miss, name);
    }

    static inline PyObject* ef_search_on_miss(PyObject* cls, PyObject* dicts) {
        static PyObject* first_look;
        PyTypeObject* type = (PyTypeObject*)cls;
        if (type->tp_getattro == ef_get_attribute) Py_RETURN_NONE;
        if (!ef_on_miss) {
            if (!(first_look = PyUnicode_InternFromString("__getattribute__"))) return NULL;
            if (!(ef_on_miss = PyUnicode_InternFromString("__getattr__"))) return NULL;
            ef_searched = Py_NewRef(dicts);
        }
        if (_PyType_Lookup(type, first_look) == _PyType_Lookup(&PyBaseObject_Type, first_look)) {
            type->tp_getattro = ef_get_attribute;
            PyType_Modified(type);
        }
        Py_RETURN_NONE;
    }

    static inline Py_ssize_t ef_identity_hash(PyObject* parts) {
        unsigned long long hash = 0;
        for (Py_ssize_t at = 0; at < PyList_GET_SIZE(parts); ++at)
            hash = (hash + (size_t)PyList_GET_ITEM(parts, at)) * 0x9E3779B97F4A7C15ull;
        return (Py_ssize_t)(hash >> 40);
    }

    static inline int ef_same_objects(PyObject* key, PyObject* parts) {
        if (PyTuple_GET_SIZE(key) != PyList_GET_SIZE(parts)) return 0;
        for (Py_ssize_t at = 0; at < PyList_GET_SIZE(parts); ++at)
            if (PyTuple_GET_ITEM(key, at) != PyList_GET_ITEM(parts, at)) return 0;
        return 1;
    }

    static inline int ef_has_strides(PyObject* array, PyObject* strides) {
        if (PyArray_NDIM((PyArrayObject*)array) != PyTuple_GET_SIZE(strides)) return 0;
        for (Py_ssize_t dim = 0; dim < PyTuple_GET_SIZE(strides); ++dim)
            if (PyArray_STRIDE((PyArrayObject*)array, dim) != PyLong_AsSsize_t(PyTuple_GET_ITEM(strides, dim))) return 0;
        return 1;
    }

    static inline PyObject* ef_roomy_list(void) {
        PyObject* list = PyList_New(16);
        if (list) Py_SET_SIZE(list, 0);
        return list;
    }

    static inline int ef_push(PyObject* list, PyObject* item) {
        const Py_ssize_t size = PyList_GET_SIZE(list);
        if (size >= ((PyListObject*)list)->allocated) return PyList_Append(list, item);
        Py_SET_SIZE(list, size + 1);
        PyList_SET_ITEM(list, size, Py_NewRef(item));
        return 0;
    }

    static inline int ef_put(PyObject* list, Py_ssize_t index, PyObject* item) {
        if ((size_t)index >= (size_t)PyList_GET_SIZE(list)) return PyList_SetItem(list, index, Py_NewRef(item));
        PyObject* before = PyList_GET_ITEM(list, index);
        PyList_SET_ITEM(list, index, Py_NewRef(item));
        Py_DECREF(before);
        return 0;
    }

    static PyObject* ef_breather;

    static inline PyObject* ef_start(void) {
        if (PyArray_ImportNumPyAPI() < 0) return NULL;
        PyObject* module = PyImport_ImportModule("eagerflow._core.machine");
        if (module && !(ef_breather = PyObject_GetAttrString(module, "breathe"))) Py_CLEAR(module);
        return module;
    }

    #define ef_breathe() PyObject_CallNoArgs(ef_breather)
    #define ef_thread_key() PyThreadState_GetID(PyThreadState_Get())
    #define ef_array_address(array) ((size_t)PyArray_DATA((PyArrayObject*)(array)))
    #define ef_is_array(value) PyArray_Check(value)
    #define ef_array_shape(array) PyArray_IntTupleFromIntp(PyArray_NDIM((PyArrayObject*)(array)), PyArray_DIMS((PyArrayObject*)(array)))
    #define ef_array_dtype(array) Py_NewRef(PyArray_DESCR((PyArrayObject*)(array)))
    #define ef_owns_data(value) (PyArray_CheckExact(value) && PyArray_CHKFLAGS((PyArrayObject*)(value), NPY_ARRAY_OWNDATA | NPY_ARRAY_WRITEABLE))
    #define ef_new_array(shape, dtype, strides) ef_array(shape, dtype, strides, NULL, 0)
    #define ef_only_element(array) PyArray_GETITEM((PyArrayObject*)(array), PyArray_BYTES((PyArrayObject*)(array)))
    #define ef_new_table(count) PyBytes_FromStringAndSize(NULL, 8 * (count))
    #define ef_put_entry(table, index, value) (((unsigned long long*)PyBytes_AS_STRING(table))[index] = (value))
    #define ef_new_words() ((Words){0})
    #define ef_copied_words(words) (words)
    #define ef_put_integer(words, index, value) ((words).at[index].integer = (value))
    #define ef_put_real(words, index, value) ((words).at[index].real = (value))
    #define ef_jump_with(function, words, release) ef_jump(function, &(words), release)
    """
    ctypedef struct Words:
        pass

    const bint COMPILED "1"
    const int MOST_WORDS "24"
    object start_machine "ef_start"()
    size_t array_address "ef_array_address"(object array) noexcept
    size_t bytes_address "(size_t)PyBytes_AS_STRING"(object data) noexcept
    bint is_array "ef_is_array"(object value) noexcept
    tuple array_shape "ef_array_shape"(object array)
    object array_dtype "ef_array_dtype"(object array)
    bint has_strides "ef_has_strides"(object array, tuple strides) except? 0
    bint owns_data "ef_owns_data"(object value) noexcept
    list roomy_list "ef_roomy_list"()
    int push "ef_push"(list items, object item) except -1
    int put "ef_put"(list items, Py_ssize_t index, object item) except -1
    object weak_reference "PyWeakref_NewRef"(object value, object callback)
    int PySlice_GetIndicesEx(object, Py_ssize_t, Py_ssize_t*, Py_ssize_t*, Py_ssize_t*, Py_ssize_t*) except -1
    object new_array "ef_new_array"(tuple shape, object dtype, tuple strides)
    object array_on "ef_array_on"(tuple shape, object dtype, object buffer, Py_ssize_t start, tuple strides)
    object owned_by "ef_owned_by"(object array, object owner)
    object type_attribute "ef_type_attribute"(object cls, object name)
    object search_on_miss "ef_search_on_miss"(object cls, tuple dicts)
    unsigned long long thread_key "ef_thread_key"() noexcept
    Py_ssize_t identity_hash "ef_identity_hash"(list parts) noexcept
    bint same_objects "ef_same_objects"(tuple key, list parts) noexcept
    object breathe "ef_breathe"()
    object only_element "ef_only_element"(object array)
    bytes new_table "ef_new_table"(Py_ssize_t count)
    void put_entry "ef_put_entry"(bytes table, Py_ssize_t index, unsigned long long value) noexcept
    Words new_words "ef_new_words"() noexcept
    Words copied_words "ef_copied_words"(Words words) noexcept
    void put_integer "ef_put_integer"(Words words, Py_ssize_t index, unsigned long long value) noexcept
    unsigned long long low_bits "PyLong_AsUnsignedLongLongMask"(object value) except? -1
    void put_real "ef_put_real"(Words words, Py_ssize_t index, double value) noexcept
    long long jump "ef_jump_with"(size_t function, Words words, bint release) noexcept
    object instance "ef_instance"(object base, object cls)
    Py_ssize_t holders "Py_REFCNT"(object local) noexcept

cdef inline (Py_ssize_t, Py_ssize_t, Py_ssize_t) slice_bounds(object part, Py_ssize_t size) except *:
    cdef Py_ssize_t start, stop, step, count
    PySlice_GetIndicesEx(part, size, &start, &stop, &step, &count)
    return start, count, step
