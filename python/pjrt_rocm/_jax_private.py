"""Every use of JAX's private API. `tests/plugin/test_jax_private.py` names whatever a new release has moved."""

import contextvars
import dataclasses
import functools
import inspect
import pickle
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import cache_key, callback, compiler, config, core, dispatch, sharding_impls, xla_bridge
from jax._src import custom_partitioning_sharding_rule as sharding_rules
from jax._src import mesh as meshes
from jax._src.cudnn import fused_attention_stablehlo
from jax._src.export import _export
from jax._src.interpreters import mlir
from jax._src.lax import lax
from jax._src.lib import _profiler, gpu_rnn, gpu_triton, xla_client
from jax._src.nn import functions
from jax._src.numpy import array_constructors
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func, sdy

from pjrt_rocm import _callbacks

Rule = Callable[..., Any]
"""A lowering rule that takes the primitive, then JAX's context, operands and parameters."""

_PLATFORM = "rocm"
# jaxlib holds one library for each name, and AMD's plugin may have taken the platform's.
_LIBRARY = "pjrt_rocm"
_PRIORITY = 500

_displaced: list[object] = []
_devices: contextvars.ContextVar[Sequence[Any]] = contextvars.ContextVar("devices", default=())


def register_backend(client: Callable[[], Any], topology: Callable[..., Any], *, optional: bool) -> None:
    """Claims the platform, whether another plugin that wants it is discovered before or after this one."""

    def claim(c_api: object = None) -> None:
        holder = xla_bridge._backend_factories.get(_PLATFORM)
        if holder is not None and holder.factory is not client:
            _displaced.append(holder)
        xla_bridge.register_backend_factory(
            _PLATFORM, client, priority=_PRIORITY, fail_quietly=optional, make_topology=topology
        )

    claim()
    xla_bridge.register_plugin_callbacks(claim)


def displaced_another_plugin() -> bool:
    return bool(_displaced)


def receive_custom_calls(on_type: Callable[..., None], on_handler: Callable[..., None]) -> None:
    """Takes the registrations for both spellings of the platform, also from another plugin that has asked first."""
    for spelling in (_PLATFORM.upper(), _PLATFORM):
        xla_client._custom_type_id_handler.pop(spelling, None)
        xla_client.register_custom_type_handler(spelling, on_type)
        xla_client._custom_callback_handler.pop(spelling, None)
        xla_client.register_custom_call_handler(spelling, on_handler)


def load_library(path: str) -> Any:
    api = xla_client.load_pjrt_plugin_dynamically(_LIBRARY, path)
    _profiler.register_plugin_profiler(api)
    return api


def make_client(options: Mapping[str, Any]) -> Any:
    """Adds the options that users set through JAX's configuration and the `XLA_PYTHON_CLIENT_*` variables."""
    users = {**xla_client.generate_pjrt_gpu_plugin_options(), **xla_bridge._options_from_jax_configs(_PLATFORM)}
    return xla_bridge.make_pjrt_c_api_client(_LIBRARY, {**options, **users})


def make_topology(api: Any, name: str, options: Mapping[str, Any]) -> Any:
    return xla_client.make_c_api_device_topology(api, name, **options)


def key_cache_by_target() -> None:
    """Gives each target and count of compute units its own entry in the compilation cache. JAX's key is the same for
    every GPU of a machine, so the GPUs unlike the one that wrote an entry would compile the program again in every
    process, or run kernels that were planned for another size."""
    original = cache_key._hash_accelerator_config

    def with_targets(digest: Any, devices: Any) -> None:
        original(digest, devices)
        # They come as an array, or in later releases as a list.
        listed = devices.flat if isinstance(devices, np.ndarray) else devices
        kinds = {(getattr(device, "target_id", ""), getattr(device, "compute_units", 0)) for device in listed}
        digest.update(repr(sorted(kinds)).encode())

    vars(cache_key)["_hash_accelerator_config"] = with_targets


def observe_executables(observer: Callable[[Any, Callable[[str], Any]], None]) -> None:
    """Shows it each of ours, whether compiled or from the cache, with a function that looks up XLA's options."""
    original = compiler.compile_or_get_cached
    signature = inspect.signature(original)

    @functools.wraps(original)
    def compile_and_show(*args: Any, **keywords: Any) -> Any:
        executable = original(*args, **keywords)
        arguments = signature.bind(*args, **keywords).arguments
        if "pjrt-rocm" in arguments["backend"].platform_version:
            options = arguments["compile_options"]
            overrides, flags = dict(options.env_option_overrides), options.executable_build_options.debug_options
            observer(executable, lambda name: overrides.get(name, getattr(flags, name)))
        return executable

    vars(compiler)["compile_or_get_cached"] = compile_and_show


def allow_transfers_between_unlike_gpus() -> None:
    """Lets `device_put` move an array to another process whose GPUs have another name. JAX compares the names to keep
    platforms apart."""
    original = dispatch._is_supported_cross_host_transfer

    def is_supported(ndim: int, source: Any, destination: Any) -> bool:
        if original(ndim, source, destination):
            return True
        ends = source._internal_device_list, destination._internal_device_list
        return (
            ends[0].process_indices != ends[1].process_indices
            and all(hasattr(end[0], "target_id") for end in ends)
            and source._to_xla_hlo_sharding(ndim) == destination._to_xla_hlo_sharding(ndim)
        )

    vars(dispatch)["_is_supported_cross_host_transfer"] = is_supported


def allow_export(custom_calls: Iterable[str]) -> None:
    """Lets `jax.export` pass these custom calls, which the plugin keeps stable and JAX does not."""
    original = _export._check_module
    ours = list(map(jax.export.DisabledSafetyCheck.custom_call, custom_calls))

    def check(module: ir.Module, *, disabled_checks: Sequence[Any], **options: Any) -> Any:
        return original(module, disabled_checks=[*disabled_checks, *ours], **options)

    vars(_export)["_check_module"] = check


def is_exporting(ctx: Any) -> bool:
    return bool(ctx.module_context.lowering_parameters.for_export)


def reserve_nothing_for_rnns() -> None:
    """Answers JAX where it would ask AMD's package, while tracing, how much memory MIOpen's LSTM needs.

    NVIDIA's plugin needs its own answer, and our lowering takes any.
    """
    if gpu_rnn._cuda_rnn is None:
        vars(gpu_rnn)["compute_rnn_workspace_reserve_space_sizes"] = lambda *sizes: (0, 0)


def stand_in_for_cudnn(attention: Callable[..., Any]) -> None:
    """Answers `jax.nn.dot_product_attention(implementation="cudnn")`, unless NVIDIA's plugin is there to."""
    if vars(fused_attention_stablehlo)["cuda_versions"] is None:
        vars(functions)["cudnn_dot_product_attention"] = attention


def stand_in_for_triton_launcher(names: Mapping[str, Any]) -> None:
    """Answers jax-triton, unless NVIDIA's plugin is there to."""
    if not gpu_triton._cuda_triton:
        vars(gpu_triton).update(names)


def locate_foreign_arrays(device_of: Callable[[int], int]) -> None:
    """Answers `jnp.asarray`, where it asks AMD's plugin which device a `__cuda_array_interface__` points to."""
    vars(array_constructors)["rocm_plugin_extension"] = types.SimpleNamespace(get_device_ordinal=device_of)


def dense_ragged_dot(*operands: Any, **params: Any) -> Any:
    return lax._ragged_dot_general_impl(*operands, **params)


def generic_rule(primitive: Primitive, *args: Any, **params: Any) -> Any:
    """Lowers as JAX does for a platform that it knows nothing about."""
    return mlir._lowerings[primitive].rule(*args, **params)


def has_rule(primitive: Primitive) -> bool:
    return primitive in mlir._lowerings or primitive in mlir._platform_specific_lowerings[_PLATFORM]


def _tensor_types(avals: Sequence[Any]) -> list[Any]:
    return [ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(aval.dtype)) for aval in avals]


def add_function(ctx: Any, name: str, function: Callable[..., list[Any]], avals: Sequence[Any]) -> str:
    """Lowers a function of static shapes that gives nothing into the module, and returns its name there."""
    module = ctx.module_context
    dialect: Any = func
    op = dialect.FuncOp(name, ir.FunctionType.get(_tensor_types(avals), []), visibility="private", ip=module.ip)
    module.symbol_table.insert(op)
    with ir.InsertionPoint(op.add_entry_block()):
        # JAX passes the symbolic sizes to every function that it calls, though this one has no use for them.
        sizes = [mlir.ir_constant(np.zeros((), f"int{size.type.element_type.width}")) for size in ctx.dim_var_values]
        own = ctx.replace(
            avals_in=avals,
            avals_out=[],
            tokens_in=mlir.TokenSet(),
            tokens_out=None,
            const_lowering={},
            dim_var_values=sizes,
        )
        mlir.lower_fun(function, multiple_results=True)(own, *op.arguments)
        func.return_([])
    return str(op.name.value)


def scan_operands(params: Mapping[str, Any], operands: Sequence[Any]) -> list[list[Any]]:
    """The constants, the first carries, and the arrays that are scanned."""
    if "ft_in" in params:
        return list(map(list, params["ft_in"].update(tuple(operands)).unpack()))
    first_carry, first_scanned = params["num_consts"], params["num_consts"] + params["num_carry"]
    return [list(operands[:first_carry]), list(operands[first_carry:first_scanned]), list(operands[first_scanned:])]


def gpu_rule(primitive: Primitive, *args: Any, **params: Any) -> Any:
    """Lowers by a rule that JAX has for all GPUs, and that ours has taken the place of."""
    return mlir._platform_specific_lowerings["cuda"][primitive].rule(*args, **params)


def platform_rule(primitive: Primitive, *args: Any, **params: Any) -> Any:
    """Lowers as for AMD's plugin."""
    tables: Any = mlir._platform_specific_lowerings
    return tables[_PLATFORM].theirs[primitive].rule(*args, **params)


def unless_exported(rule: Rule) -> Rule:
    """In an export, lowers as JAX does for AMD's plugin."""

    def lower(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
        return (platform_rule if is_exporting(ctx) else rule)(primitive, ctx, *operands, **params)

    return lower


def unsharded(rule: Rule) -> Rule:
    """Has a rule trace its arrays as if on one device, and leaves it to the compiler to shard what it emits.

    The algorithms that replace the vendors' libraries do not state the shardings and the varying axes that explicit
    mode and `shard_map` ask for.
    """

    def plain(arrays: Any) -> list[Any]:
        return [jax.core.ShapedArray(array.shape, array.dtype) for array in arrays]

    def lower(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
        with config._check_vma(False), jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
            ctx = ctx.replace(avals_in=plain(ctx.avals_in), avals_out=plain(ctx.avals_out))
            return rule(primitive, ctx, *operands, **params)

    return lower


def tile_indices(ctx: Any, value: Any, aval: Any) -> tuple[Any, Any]:
    """The type and the value of a table with a row for each partition: the index of its tile of this array."""
    # An array of keys has more dimensions in the program than in JAX.
    table = jax.core.ShapedArray((device_count(ctx), value.type.rank), np.int32)
    (indices,) = jax.ffi.ffi_lowering("TileIndices")(ctx.replace(avals_in=[aval], avals_out=[table]), value)
    return table, indices


def sharding_reporter(primitive: Primitive, ctx: Any, value: Any, **params: Any) -> Callable[[np.ndarray], None] | None:
    """Lowers `inspect_sharding` as JAX does. Unless that has told the user at once, returns the function that will.

    It takes the index of the tile that each partition holds, as a row for each.
    """
    kept = ctx.module_context.keepalives
    before = len(kept)
    generic_rule(primitive, ctx, value, **params)
    if len(kept) == before:
        return None
    # JAX meant this for XLA's partitioner to call.
    report = kept[-1]

    def report_tiles(indices: np.ndarray) -> None:
        proto = xla_client.OpSharding()
        tiles = [int(count) + 1 for count in indices.max(axis=0)]
        if np.prod(tiles) > 1:
            copies = len(indices) // int(np.prod(tiles))
            proto.type = xla_client.OpSharding.Type.OTHER
            proto.tile_assignment_dimensions = [*tiles, copies] if copies > 1 else tiles
            proto.tile_assignment_devices = np.lexsort(indices.T[::-1]).tolist()
            proto.replicate_on_last_tile_dim = copies > 1
        report(xla_client.HloSharding.from_proto(proto))

    return report_tiles


def _in_shard_map(ctx: Any) -> bool:
    return isinstance(ctx.module_context.axis_context, sharding_impls.SPMDAxisContext)


def device_count(ctx: Any) -> int:
    """The number of devices that the program is being lowered for."""
    axes = ctx.module_context.axis_context
    return int(axes.mesh.size if _in_shard_map(ctx) else axes.num_devices)


def wrap_program_lowering(wrapper: Callable[[Callable[[], Any]], Any]) -> None:
    """Has `wrapper` call the function that lowers a whole program, and keeps that program's devices at hand."""
    original = mlir.lower_jaxpr_to_module

    @functools.wraps(original)
    def lower(*args: Any, **options: Any) -> Any:
        if _PLATFORM not in options["platforms"]:
            return original(*args, **options)
        devices = getattr(options["axis_context"], "device_assignment", None) or ()
        token = _devices.set([device for device in devices if hasattr(device, "target_id")])
        try:
            return wrapper(lambda: original(*args, **options))
        finally:
            _devices.reset(token)

    vars(mlir)["lower_jaxpr_to_module"] = lower


def program_devices() -> Sequence[Any]:
    """Those of the program that is being lowered, if one of its primitives asks for them and it is no export."""
    return _devices.get()


def lower_with_devices(name: str) -> None:
    """Has a primitive ask for its program's devices. It goes by name, since its module may be imported later."""

    class Primitives(set[Primitive]):
        def __contains__(self, primitive: Any) -> bool:
            return primitive.name == name or super().__contains__(primitive)

    dispatch.prim_requires_devices_during_lowering = Primitives(dispatch.prim_requires_devices_during_lowering)


def partitioning_mesh(ctx: Any) -> jax.sharding.Mesh | None:
    """The mesh that a `custom_partitioning` is told of, which may be empty. `None` where nothing is partitioned."""
    if _in_shard_map(ctx) or is_exporting(ctx) or len(program_devices()) < 2:
        return None
    abstract = ctx.module_context.axis_context.abstract_mesh
    if abstract is None or abstract.empty:
        return meshes.thread_resources.env.physical_mesh
    return jax.sharding.Mesh(np.reshape(program_devices(), abstract.axis_sizes), abstract.axis_names)


def is_partitioned_over(ctx: Any, mesh: Any) -> bool:
    """Whether the compiler is to partition what is being lowered, over all the devices of this mesh."""
    return not _in_shard_map(ctx) and not is_exporting(ctx) and not mesh.empty and 1 < mesh.size == device_count(ctx)


def resolve_sharding_rule(ctx: Any, rule: Any, arguments: Sequence[Any]) -> Any:
    """A `custom_partitioning`'s rule as Shardy's attribute. If it is a function, its first arguments are these."""
    tensors = _tensor_types(ctx.avals_in), _tensor_types(ctx.avals_out)
    rule = rule(*arguments, *tensors) if callable(rule) else rule
    rule, options = rule if isinstance(rule, list | tuple) else (rule, {})
    rule = sharding_rules.str_to_sdy_sharding_rule(rule, **options) if isinstance(rule, str) else rule
    if not isinstance(rule, sharding_rules.SdyShardingRule):
        raise ValueError(f"a `sharding_rule` must give a string or an `SdyShardingRule`, not {rule!r}")
    dialect: Any = sdy
    return dialect.OpShardingRuleAttr(sharding_rules.sdy_sharding_rule_to_mlir(rule, *tensors))


def _parse(proto: bytes) -> Any:
    parsed = xla_client.OpSharding()
    parsed.ParseFromString(proto)
    return xla_client.HloSharding.from_proto(parsed)


def parse_sharding(proto: bytes) -> jax.sharding.Sharding:
    """A serialized `OpSharding`, over the program's devices."""
    return sharding_impls.GSPMDSharding(program_devices(), _parse(proto))


def partition_spec(sharding: jax.sharding.Sharding | bytes, mesh: Any, rank: int) -> jax.P:
    """That of a sharding, or of a serialized `OpSharding`, with an entry for each dimension."""
    tiles = _parse(sharding) if isinstance(sharding, bytes) else sharding._to_xla_hlo_sharding(rank)
    spec = sharding_impls.parse_flatten_op_sharding(tiles, mesh)[0]
    return jax.P(*spec, *[None] * (rank - len(spec)))


def physical(array: Any) -> Any:
    """The type of an array as it lies in memory, which differs for one of keys."""
    return core.physical_aval(array)


def serialize(module: ir.Module) -> bytes:
    return _export._module_to_bytecode(module)


def keep_with_executable(ctx: Any, function: Callable[..., None]) -> None:
    """As a host callback with no channels, which also tells JAX that the executable cannot leave this process."""
    module = ctx.module_context
    backend = module.get_backend()
    module.add_host_callback(
        backend.make_python_callback_from_host_send_and_recv(function, [], [], [], [], serializer=pickle.dumps)
    )


class _RuleTable(MutableMapping[Primitive, Any]):
    """JAX's rules for the platform, under ours. Ours go by name, so they cover modules that are imported later."""

    def __init__(self, theirs: dict[Primitive, Any], ours: Mapping[str, Rule]) -> None:
        self.theirs = theirs
        self._ours = ours

    def __getitem__(self, primitive: Primitive) -> Any:
        if primitive.name not in self._ours:
            return self.theirs[primitive]
        like = self.theirs.get(primitive) or mlir._lowerings.get(primitive) or mlir._lowerings[jax.lax.add_p]
        return dataclasses.replace(like, rule=functools.partial(self._ours[primitive.name], primitive))

    def __setitem__(self, primitive: Primitive, entry: Any) -> None:
        self.theirs[primitive] = entry

    def __delitem__(self, primitive: Primitive) -> None:
        del self.theirs[primitive]

    def __iter__(self) -> Iterator[Primitive]:
        return iter(self.theirs)

    def __len__(self) -> int:
        return len(self.theirs)


def override_lowering(rules: Mapping[str, Rule]) -> None:
    tables: Any = mlir._platform_specific_lowerings
    tables[_PLATFORM] = _RuleTable(tables[_PLATFORM], rules)


class _AsTpu:
    """A module's lowering context, as `emit_python_callback` must see it to take the TPU's path."""

    platforms = ("tpu",)

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


def send_callbacks_through_host_transfers() -> None:
    """Lowers host callbacks to `send` and `recv`. The custom call that JAX uses on a GPU needs AMD's package."""
    original = callback.emit_python_callback

    @functools.wraps(original)
    def emit(
        ctx: Any,
        callback: Callable[..., Any],
        token: Any,
        operands: Any,
        operand_avals: Any,
        *rest: Any,
        **options: Any,
    ) -> Any:
        if tuple(ctx.module_context.platforms) == (_PLATFORM,):
            if _in_shard_map(ctx):
                # This says nothing there, and JAX would put that of the first result on those of other ranks.
                options["sharding"] = None
            elif options.get("partitioned") and operands and device_count(ctx) > 1:
                tables, indices = zip(*map(functools.partial(tile_indices, ctx), operands, operand_avals), strict=True)
                callback = _callbacks.for_each_tile(callback)
                operands, operand_avals = [*operands, *indices], [*operand_avals, *tables]
            ctx = ctx.replace(module_context=_AsTpu(ctx.module_context))
            callback, options["partitioned"] = _callbacks.detached(callback), False
        return original(ctx, callback, token, operands, operand_avals, *rest, **options)

    # The public module holds a copy of the name, through which libraries lower callbacks of their own.
    for module in (callback, jax.interpreters.mlir):
        vars(module)["emit_python_callback"] = emit
