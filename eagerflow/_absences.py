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
        "torch.fx": "*",
        "torch.library": "triton_op wrap_triton",
    },
    "it has no TorchScript, so run the model eagerly and save its state_dict()": {
        "torch": "PyTorchFileReader ScriptClass ScriptFunction ScriptModule import_ir_module "
        "import_ir_module_from_buffer merge_type_from_type_comment parse_ir parse_schema parse_type_comment "
        "unify_type_list",
        "torch._C": "Graph Value",
        "torch.jit": "*",
        "torch.utils": "ThroughputBenchmark",
    },
    "it exports no programs, so save the model's state_dict() and export it from PyTorch": {
        "torch.export": "*",
        "torch.onnx": "*",
        "torch.ops.aten": "*",
    },
    "it has no quantized tensors; eagerflow.quantization quantizes layers": {
        "torch": "dequantize per_channel_affine per_channel_affine_float_qparams per_channel_symmetric "
        "per_tensor_affine per_tensor_symmetric qint32 quantize_per_channel quantize_per_tensor "
        "quantize_per_tensor_dynamic quantized_batch_norm quantized_max_pool1d quantized_max_pool2d quint2x4 "
        "quint4x2 quint8",
        "torch.Tensor": "dequantize int_repr q_per_channel_axis q_per_channel_scales "
        "q_per_channel_zero_points q_scale q_zero_point qscheme",
    },
    "it has no dtype narrower than a byte or without arithmetic; pack the bits into uint8": {
        "torch": "bit bits16 bits1x8 bits2x4 bits4x2 bits8 float4_e2m1fn_x2 int1 int2 int3 int4 int5 "
        "int6 int7 uint1 uint2 uint3 uint4 uint5 uint6 uint7",
    },
    "it has no complex dtype of half precision; use complex64": {
        "torch": "chalf complex32",
        "torch.Tensor": "chalf",
    },
    "it has no nested tensors; pad the sequences and pass a mask": {
        "torch": "jagged",
        "torch.Tensor": "to_padded_tensor",
        "torch.nested": "*",
    },
    "it shards no models, so train with DistributedDataParallel": {
        "torch.distributed": "DeviceMesh init_device_mesh",
        "torch.distributed._composable": "*",
        "torch.distributed._tensor": "*",
        "torch.distributed.device_mesh": "*",
        "torch.distributed.fsdp": "*",
        "torch.distributed.tensor": "*",
    },
    "use the collectives of torch.distributed": {"torch.distributed._functional_collectives": "*"},
    "DistributedDataParallel takes no communication hook, so leave it out": {
        "torch.distributed.algorithms.ddp_comm_hooks": "*",
    },
    "send objects with broadcast_object_list, or use a FileStore": {"torch.distributed": "Store TCPStore"},
    "it records no CUDA graphs, so run the model eagerly": {"torch.cuda": "CUDAGraph graph"},
    "use torch.cuda.stream": {"torch.cuda": "StreamContext"},
    "it marks nothing for NVIDIA's or Intel's profilers; use torch.profiler": {
        "torch.autograd.profiler": "emit_itt emit_nvtx load_nvprof",
    },
    "it loads no extensions; define the op with torch.library": {"torch.utils.cpp_extension": "*"},
    "it has no data pipes; use a Dataset or an IterableDataset": {"torch.utils.data.datapipes": "*"},
    "it has torchvision's classifiers only; take a detector or a segmenter from transformers": {
        "torchvision.models.detection": "*",
        "torchvision.models.optical_flow": "*",
        "torchvision.models.segmentation": "*",
        "torchvision.models.video": "*",
    },
    "quantize the plain model with eagerflow.quantization": {"torchvision.models.quantization": "*"},
    "it reads few data sets by name; use ImageFolder, or write a Dataset": {"torchvision.datasets": "*"},
    "Pillow is its only decoder, and HEIC needs a plugin for that": {
        "torchvision": "get_image_backend get_video_backend set_image_backend set_video_backend",
        "torchvision.io": "decode_heic",
    },
    "it is a private part of PyTorch": {
        "torch._C": "_TensorMeta",
        "torch.utils.data.dataloader": "_MultiProcessingDataLoaderIter",
    },
}

_REASONS = {
    f"{owner}.{name}".removesuffix(".*"): reason
    for reason, owners in ABSENT.items()
    for owner, names in owners.items()
    for name in names.split()
}


def reason_for(name: str) -> str | None:
    """That of a name such as "torch.nested.narrow", or of the nearest class or module that holds it."""
    while name and name not in _REASONS:
        name = name.rpartition(".")[0]
    return _REASONS.get(name)


def lacks(name: str) -> str:
    why = reason_for(name) or "`eagerflow docs launcher#a-missing-name` says what to do"
    return f"eagerflow lacks {name}; {why}"
