"""The one list of PyTorch's and torchvision's names that eagerflow lacks, each under its reason.

Errors quote it, `docs/absent.md` is written from it, and `tests/surface` holds it to the truth.
A `*` stands for all that is lacking in a class or a module, and in the modules below it.
"""

ABSENT: dict[str, dict[str, str]] = {
    "it has no symbolic shapes: a size is always a number": {
        "torch": "SymBool SymFloat SymInt",
        "torch.fx.experimental": "*",
        "torch.utils._sympy": "*",
    },
    "its compiler reads no bytecode and generates no code": {
        "torch._dynamo": "*",
        "torch._higher_order_ops": "*",
        "torch._inductor": "*",
        "torch._logging": "*",
        "torch.autograd.graph": "region_activation_memory_budget",
        "torch.compiler": "*",
        "torch.fx": "*",
        "torch.library": "triton_op wrap_triton",
    },
    "it has no TorchScript compiler; jit.trace records a model, and jit.script leaves it as it is": {
        "torch": "AVG AggregationType PyTorchFileReader SUM ScriptClass import_ir_module "
        "import_ir_module_from_buffer merge_type_from_type_comment parse_ir parse_schema parse_type_comment "
        "unify_type_list",
        "torch._C": "Graph Value",
        "torch.jit": "*",
        "torch.package": "*",
        "torch.utils": "ThroughputBenchmark",
        "torch.utils.mobile_optimizer": "*",
    },
    "its exported programs are graphs of public calls, and have no ATen ops to decompose or edit": {
        "torch.export": "*",
        "torch.onnx": "*",
        "torch.ops.aten": "*",
    },
    "its quantized tensors have whole bytes and integer zero points": {
        "torch": "per_channel_affine_float_qparams quint2x4 quint4x2",
    },
    "it has no dtype narrower than a byte or without arithmetic; pack the bits into uint8": {
        "torch": "bit bits16 bits1x8 bits2x4 bits4x2 bits8 float4_e2m1fn_x2 int1 int2 int3 int4 int5 int6 "
        "int7 uint1 uint2 uint3 uint4 uint5 uint6 uint7",
    },
    "it has no complex dtype of half precision; use complex64": {
        "torch": "chalf complex32",
        "torch.Tensor": "chalf",
    },
    "a nested tensor is no Tensor here, and has this method itself": {
        "torch.Tensor": "to_padded_tensor",
    },
    "it shards no models, so train with DistributedDataParallel": {
        "torch.distributed._composable": "*",
        "torch.distributed._tensor": "*",
        "torch.distributed.checkpoint": "*",
        "torch.distributed.fsdp": "*",
        "torch.distributed.optim": "*",
        "torch.distributed.tensor": "*",
    },
    "use the collectives of torch.distributed": {
        "torch.distributed._functional_collectives": "*",
        "torch.distributed.rpc": "*",
    },
    "pass register_comm_hook a function, such as one of default_hooks": {
        "torch.distributed": "BuiltinCommHookType",
        "torch.distributed.algorithms.ddp_comm_hooks": "*",
    },
    "ranks meet by env://, tcp://, file:// or a store": {
        "torch.distributed": "register_rendezvous_handler",
    },
    "it records no CUDA graphs, so run the model eagerly": {
        "torch.accelerator": "Graph",
        "torch.autograd.graph": "set_override_stale_capture_stream",
        "torch.cuda": "CUDAGraph graph graph_pool_handle make_graphed_callables",
    },
    "it marks nothing for Intel's profiler, and reads no file of nvprof's; use torch.profiler": {
        "torch.autograd.profiler": "emit_itt load_nvprof",
    },
    "it loads no extensions; define the op with torch.library": {"torch.utils.cpp_extension": "*"},
    "it has no data pipes; use a Dataset or an IterableDataset": {
        "torch.utils.data": "IterDataPipe MapDataPipe",
        "torch.utils.data.datapipes": "*",
    },
    "it has torchvision's classifiers only; take a detector or a segmenter from transformers": {
        "torchvision.models.detection": "*",
        "torchvision.models.optical_flow": "*",
        "torchvision.models.segmentation": "*",
        "torchvision.models.video": "*",
    },
    "quantize the plain model with eagerflow.quantization": {"torchvision.models.quantization": "*"},
    "it has no reader for this data set; use ImageFolder, or write a Dataset": {"torchvision.datasets": "*"},
    "Pillow is its only decoder, and HEIC needs a plugin for that": {
        "torchvision": "get_image_backend get_video_backend set_image_backend set_video_backend",
        "torchvision.io": "decode_heic",
    },
    "converting a module keeps its parameters' identity; for two tensors use utils.swap_tensors": {
        "torch.__future__": "*",
    },
    "it never fills the memory of torch.empty; use torch.zeros": {"torch.utils.deterministic": "*"},
    "use spectral_norm and remove_spectral_norm": {"torch.nn.utils.spectral_norm": "SpectralNorm"},
    "it is a private part of PyTorch": {
        "torch._C": "_TensorMeta",
        "torch.nn.Module": "dump_patches",
        "torch.serialization": "check_module_version_greater_or_equal",
        "torch.utils": "get_cpp_backtrace set_module",
        "torch.utils.data.dataloader": "_MultiProcessingDataLoaderIter",
        "torch.utils.hooks": "BackwardHook unserializable_hook",
    },
    "quantize a model with quantize_dynamic, quantize_static or quantize_weights": {
        "torch.ao": "*",
        "torch.backends.quantized": "*",
        "torch.nn.intrinsic": "*",
        "torch.nn.quantized": "*",
        "torch.quantization": "*",
    },
    "it has no dispatcher of PyTorch's kind; use __torch_function__, or torch.library.custom_op": {
        "torch": "DispatchKey Tag",
        "torch.library": "fallthrough_kernel get_ctx get_kernel register_torch_dispatch",
        "torch.overrides": "get_ignored_functions redispatch_function",
    },
    "a checkpoint recomputes all of its function, so checkpoint smaller functions": {
        "torch.utils.checkpoint": "CheckpointPolicy DefaultDeviceType GraphExecGroup SAC_IGNORED_OPS "
        "SelectiveCheckpointContext create_selective_checkpoint_contexts",
    },
    "its only devices are the CPU, CUDA and meta": {
        "torch.Tensor": "ipu mtia xpu",
        "torch.backends.mps": "get_core_count get_name",
        "torch.nn.Module": "ipu mtia xpu",
        "torch.serialization": "register_package",
        "torch.utils": "generate_methods_for_privateuse1_backend rename_privateuse1_backend",
    },
    "it reaches a GPU through CuPy, which has the allocator, the handles and the device's counters": {
        "torch": "AcceleratorError",
        "torch.accelerator": "reset_accumulated_memory_stats",
        "torch.autograd.graph": "set_warn_on_accumulate_grad_stream_mismatch",
        "torch.cuda": "*",
    },
    "it chooses kernels by shape alone, and none is MKL's or FlashAttention's": {
        "torch.Tensor": "to_mkldnn",
        "torch.backends.cuda": "*",
        "torch.backends.mkl": "verbose",
        "torch.nn.attention": "WARN_FOR_UNFUSED_KERNELS activate_flash_attention_impl "
        "current_flash_attention_impl list_flash_attention_impls register_flash_attention_impl "
        "restore_flash_attention_impl",
    },
    "it is a format for the tensor cores of NVIDIA's GPUs": {
        "torch.nn.functional": "SwizzleType scaled_grouped_mm",
        "torch.sparse": "SparseSemiStructuredTensor SparseSemiStructuredTensorCUSPARSELT "
        "SparseSemiStructuredTensorCUTLASS to_sparse_semi_structured",
    },
    "a gradient has its tensor's dtype and strides": {
        "torch.Tensor": "grad_dtype",
        "torch.autograd": "enforce_grad_layout_policy",
    },
    "it has no named dimensions; use einsum or func.rearrange": {
        "torch.Tensor": "index",
    },
    "it has no masked tensors; pass a mask to the functions of torch.masked": {
        "torch.masked": "MaskedTensor as_masked_tensor is_masked_tensor masked_tensor",
    },
    "threads need no setting up": {
        "torch": "init_num_threads",
    },
    "subclass torch.autograd.Function": {
        "torch.autograd": "NestedIOFunction",
        "torch.autograd.function": "BackwardCFunction FunctionMeta NestedIOFunction",
    },
    "its profiler has events and tables, but no Kineto": {
        "torch.autograd.profiler": "EnforceUnique KinetoStepTracker MemRecordsAcc",
        "torch.profiler": "DeviceType ExecutionTraceObserver",
    },
    "it counts no instructions with Valgrind; time with Timer": {
        "torch.utils.benchmark": "CallgrindStats CopyIfCallgrind FunctionCount FunctionCounts",
    },
    "saving always writes the data; for shapes alone, save tensors on the meta device": {
        "torch.serialization": "skip_data",
    },
    "its profiler shows no collectives; TORCH_DISTRIBUTED_DEBUG=DETAIL prints them": {
        "torch.distributed": "record_comm",
    },
    "a group keeps its ranks; make another with new_group": {
        "torch.distributed": "shrink_group",
    },
    "one process drives one GPU, so train with DistributedDataParallel": {
        "torch.nn.parallel": "replicate",
        "torch.nn.parallel._functions": "*",
    },
}

_REASONS = {
    f"{owner}.{name}".removesuffix(".*"): reason
    for reason, owners in ABSENT.items()
    for owner, names in owners.items()
    for name in names.split()
}


def reason_for(name: str) -> str | None:
    """That of a name such as "torch.cuda.MemPool", or of the nearest class or module that holds it."""
    while name and name not in _REASONS:
        name = name.rpartition(".")[0]
    return _REASONS.get(name)


def lacks(name: str) -> str:
    why = reason_for(name) or "`eagerflow docs launcher#a-missing-name` says what to do"
    return f"eagerflow lacks {name}; {why}"
