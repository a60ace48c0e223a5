"""PyTorch's private paths, and its names that libraries only import, subclass or test with `isinstance`.

They are in place only while eagerflow stands in for `torch`. A row belongs here only if a library uses its
name unconditionally: a name that programs probe for stays absent, so that their fallbacks work.
`eagerflow check` finds the names. A module that eagerflow has gains its rows; any other is made.
The reason for a `lacking` name is in `eagerflow/_absences.py`.
"""

from __future__ import annotations

import importlib
from datetime import timedelta

import eagerflow
from eagerflow._ops.create.generator import default_generator
from eagerflow.compat._hints import DYNAMO, inductor_settings, settings
from eagerflow.compat._rows import Row, lacking, own, values

# Modules of PyTorch that are other modules here.
MOVED = {
    "torch.accelerator.memory": "eagerflow.accelerator",
    "torch.autograd.anomaly_mode": "eagerflow.autograd._anomaly",
    "torch.autograd.grad_mode": "eagerflow.autograd._modes",
    "torch.autograd.variable": "eagerflow.autograd._variable",
    "torch.cuda.memory": "eagerflow.cuda",
    "torch.nn.utils.clip_grad": "eagerflow.nn.utils._clip",
}

_COLLECTIVES = """
    Backend GroupMember P2POp ProcessGroup ReduceOp Work all_gather all_gather_into_tensor all_gather_object
    all_reduce all_to_all all_to_all_single barrier batch_isend_irecv broadcast broadcast_object_list
    destroy_process_group gather gather_object get_backend get_global_rank get_group_rank
    get_process_group_ranks get_rank get_world_size group init_process_group irecv is_initialized
    is_xccl_available isend new_group recv reduce reduce_scatter reduce_scatter_tensor scatter send
"""
_FSDP = lacking("CPUOffload FullyShardedDataParallel ShardingStrategy StateDictType")
_FSDP_2 = lacking("CPUOffloadPolicy FSDPModule MixedPrecisionPolicy fully_shard")
_PLACEMENTS = own("compat._private", "Partial Replicate Shard")
_DTENSOR = lacking("DTensor distribute_tensor") | _PLACEMENTS
_OPTIMIZED = own("nn.modules._optimized", "OptimizedModule")

NAMES: dict[str, dict[str, Row]] = {
    "torch": own("compat._private", "_check _check_tensor_all _check_tensor_all_with _check_with torch")
    | own("compat._private", _assert_async="_check_tensor_all")
    | own("compat._private", "Event _softmax_backward_data get_autocast_cpu_dtype get_autocast_gpu_dtype")
    | own("compat._private", "is_autocast_cpu_enabled")
    | own("_sparse_names", "_convert_indices_from_coo_to_csr _convert_indices_from_csr_to_coo")
    | {"_segment_reduce": lambda _: eagerflow.segment_reduce}
    | own("compat._habits", "_shape_as_tensor _weight_norm")
    | own("cuda", "Stream")
    | values(legacy_contiguous_format=eagerflow.contiguous_format)
    | lacking("PyTorchFileReader")
    | lacking("SymBool SymFloat SymInt complex32"),
    "torch._C": own("compat._habits", "_get_tracing_state")
    | values(**{name: getattr(eagerflow, name) for name in ("Generator", "Size", "device", "dtype")})
    | own("compat._private", "DisableTorchFunctionSubclass _get_accelerator _log_api_usage_once")
    | own("compat._private", "_get_default_device")
    | own("compat._functorch", "_are_functorch_transforms_active _len_torch_dispatch_stack")
    | own("_core.dispatch.overrides", _disabled_torch_function_impl="NO_HANDLER")
    | lacking("Graph Value")
    | lacking("_TensorMeta"),
    "torch._C._functorch": own("compat._functorch", "TransformType get_interpreter_stack get_unwrapped")
    | own("compat._functorch", "is_batchedtensor is_functorch_wrapped_tensor")
    | own("compat._functorch", is_legacy_batchedtensor="is_batchedtensor"),
    "torch._C._distributed_c10d": own("nn.parallel._reducer", "Reducer"),
    "torch._C._nn": own("compat._private", "_parse_to"),
    "torch.__config__": own("compat._private", "parallel_info show"),
    "torch._dynamo": _OPTIMIZED
    | own("compiler", "allow_in_graph assume_constant_result disable is_compiling reset")
    | own("compat._private", mark_dynamic="hint", mark_static="hint", mark_static_address="hint")
    | own("compat._private", "graph_break", maybe_mark_dynamic="hint"),
    "torch._dynamo.config": settings(DYNAMO),
    "torch._dynamo._trace_wrapped_higher_order_op": own("compat._private", "TransformGetItemToIndex"),
    "torch._dynamo.eval_frame": _OPTIMIZED,
    "torch._functorch.config": settings({"activation_memory_budget": 1.0, "donated_buffer": True}),
    "torch._inductor.config": inductor_settings(),
    "torch._higher_order_ops.associative_scan": lacking("associative_scan"),
    "torch._tensor": own("serialization._tensors", _rebuild_from_type_v2="_subclass"),
    "torch._tensor_str": own("_interop.printing", "printoptions", _tensor_str="shown_values")
    | own("compat._private", "PRINT_OPTS _add_suffixes _str_intern"),
    "torch._utils": own("compat._private", "_element_size")
    | own("compat._habits", "_flatten_dense_tensors _unflatten_dense_tensors")
    | own(
        "serialization._tensors", _rebuild_tensor_v2="_tensor_v2", _rebuild_tensor_v3="_tensor_v3",
        _rebuild_parameter="_parameter", _rebuild_parameter_with_state="_parameter",
    ),
    "torch.amp.autocast_mode": own("amp", "autocast custom_bwd custom_fwd is_autocast_available")
    | own("compat._private", "_cast"),
    "torch.amp.grad_scaler": own("amp", "GradScaler"),
    "torch.compiler.config": settings({"cache_key_tag": "", "force_disable_caches": False}),
    "torch.cuda": lacking("CUDAGraph graph")
    | {"default_generators": lambda _: (default_generator,) * eagerflow.cuda.device_count()},
    "torch.cuda.amp.autocast_mode": own("cuda.amp", "autocast custom_bwd custom_fwd"),
    "torch.cuda.amp.grad_scaler": own("cuda.amp", "GradScaler"),
    "torch.cuda.random": own("cuda", "get_rng_state get_rng_state_all set_rng_state set_rng_state_all")
    | own("cuda", "initial_seed manual_seed manual_seed_all seed seed_all"),
    "torch.distributed._composable.fsdp": _FSDP_2,
    "torch.distributed._functional_collectives": lacking(
        "AsyncCollectiveTensor all_to_all_single_autograd wait_tensor"
    ),
    "torch.distributed._tensor": _DTENSOR,
    "torch.distributed.algorithms.ddp_comm_hooks.default_hooks": own(
        "distributed._hooks",
        "allreduce_hook bf16_compress_hook bf16_compress_wrapper fp16_compress_hook fp16_compress_wrapper"
    ),
    "torch.distributed.algorithms.ddp_comm_hooks.post_localSGD_hook": lacking("PostLocalSGDState"),
    "torch.distributed.algorithms.ddp_comm_hooks.powerSGD_hook": lacking(
        "PowerSGDState batched_powerSGD_hook powerSGD_hook"
    ),
    "torch.distributed.algorithms.join": own("nn.parallel.distributed", Join="_join_all"),
    "torch.distributed.constants": values(default_pg_timeout=timedelta(minutes=30)),
    "torch.distributed.distributed_c10d": own("distributed", _COLLECTIVES)
    | own("distributed._group", _get_default_group="default_group", _pg_map="_groups"),
    "torch.distributed.elastic.multiprocessing.api": own("distributed._agent", "SignalException"),
    "torch.distributed.elastic.multiprocessing.errors": own("distributed._agent", "ChildFailedError record"),
    "torch.distributed.fsdp": _FSDP | _FSDP_2,
    "torch.distributed.fsdp.fully_sharded_data_parallel": _FSDP,
    "torch.distributed.fsdp.wrap": lacking("transformer_auto_wrap_policy"),
    "torch.distributed.launcher.api": own("distributed._elastic", "LaunchConfig elastic_launch"),
    "torch.distributed.rpc": lacking("TensorPipeRpcBackendOptions init_rpc rpc_async rpc_sync shutdown"),
    "torch.distributed.tensor": _DTENSOR,
    "torch.distributed.tensor._utils": lacking("compute_local_shape_and_global_offset"),
    "torch.distributed.tensor.placement_types": _PLACEMENTS | lacking("_StridedShard"),
    "torch.distributed.utils": own("nn.parallel._buckets", _sync_module_states="copy_module_state"),
    "torch.export.decomp_utils": lacking("CustomDecompTable"),
    "torch.fx._pytree": lacking("tree_flatten_spec"),
    "torch.fx.experimental.symbolic_shapes": values(guard_or_false=bool)
    | lacking("GuardOnDataDependentSymNode", RuntimeError),
    "torch.fx.passes.infra.pass_base": lacking("PassResult"),
    "torch.jit": own("jit", _fork="fork", _wait="wait", _script_if_tracing="script")
    | own("jit", _overload="script", _overload_method="script"),
    "torch.jit.annotations": values(List=list),
    "torch.mtia": own("_absent", "device_count is_available"),
    "torch.nn._reduction": own("compat._habits", "get_enum legacy_get_string"),
    "torch.nn.functional": values(Tensor=eagerflow.Tensor)
    | {"_Reduction": lambda _: importlib.import_module("torch.nn._reduction")},
    "torch.nn.init": own("compat._habits", "_no_grad_trunc_normal_")
    | own(
        "nn.init", uniform="uniform_", normal="normal_", constant="constant_", eye="eye_", dirac="dirac_",
        xavier_uniform="xavier_uniform_", xavier_normal="xavier_normal_", kaiming_uniform="kaiming_uniform_",
        kaiming_normal="kaiming_normal_", orthogonal="orthogonal_", sparse="sparse_",
    ),
    "torch.nn.parallel": lacking("replicate"),
    "torch.nn.parallel._functions": lacking("Broadcast Gather ReduceAddCoalesced Scatter"),
    "torch.nn.modules": own("nn", "SyncBatchNorm"),
    "torch.nn.modules.batchnorm": own("nn", "LazyBatchNorm1d LazyBatchNorm2d LazyBatchNorm3d SyncBatchNorm"),
    "torch.nn.modules.conv": own("nn", "LazyConv1d LazyConv2d LazyConv3d")
    | own("nn", "LazyConvTranspose1d LazyConvTranspose2d LazyConvTranspose3d"),
    "torch.nn.modules.instancenorm": own("nn", "LazyInstanceNorm1d LazyInstanceNorm2d LazyInstanceNorm3d"),
    "torch.nn.modules.linear": own("nn", "LazyLinear"),
    "torch.nn.modules.module": own("compat._habits", "_addindent"),
    "torch.nn.modules.rnn": own("nn", "GRUCell LSTMCell RNNCell RNNCellBase"),
    "torch.ops.aten": own(
        "compat._aten",
        "_pin_memory _sparse_addmm _sparse_mm_reduce_impl _to_copy add add_ alias cat clone detach flip "
        "index index_select mm select slice sort squeeze sub sub_ unbind unsqueeze",
    ),
    "torch.ops.aten._assert_async": lacking("default msg"),
    "torch.ops.aten._assert_scalar": lacking("default"),
    "torch.ops.aten._assert_tensor_metadata": lacking("default"),
    "torch.ops.aten.sym_constrain_range_for_size": lacking("default"),
    "torch.optim._functional": {
        name: own(f"optim.{name}", name)[name]
        for name in "adadelta adagrad adam adamax adamw asgd nadam radam rmsprop rprop sgd".split()  # noqa: SIM905
    },
    "torch.storage": own("serialization._load", _load_from_bytes="load_storage")
    | own("_interop.storages", "TypedStorage UntypedStorage"),
    "torch.torch_version": own("version", TorchVersion="_Version"),
    "torch.types": values(_bool=bool, _float=float, _int=int)
    | values(_size=eagerflow.Size | list[int] | tuple[int, ...])
    | values(_device=eagerflow.device, _dtype=eagerflow.dtype),
    "torch.utils._python_dispatch": own("compat._private", "is_traceable_wrapper_subclass"),
    "torch.utils._sympy.numbers": lacking("IntInfinity"),
    "torch.utils._sympy.value_ranges": lacking("ValueRanges"),
    "torch.utils.collect_env": own("compat._private", get_pretty_env_info="show"),
    "torch.utils.cpp_extension": lacking("load"),
    "torch.utils.data.datapipes.iter.combinatorics": lacking("ShufflerIterDataPipe"),
    "torch.utils.data.dataloader": own("utils.data.dataloader", _BaseDataLoaderIter="_Epoch")
    | lacking("_MultiProcessingDataLoaderIter"),
}  # fmt: skip
