"""Compiling an LLVM function for this processor, and making it known to XLA."""

import ctypes
import functools
import hashlib
import re
import threading
from pathlib import Path
from typing import Any

import jax

from jaxhmm._jax.simd.program import Unsupported

# XLA's foreign function interface. The layouts are those of xla/ffi/api/c_api.h, which keep their
# beginnings as long as its major version is the same. XLA first calls a handler with an extension
# of type 1, to ask for its version.
_MAJOR_VERSION = 0
_HANDLER = """
%List = type {{i64, ptr, i64, ptr, ptr}}
%Frame = type {{i64, ptr, ptr, ptr, i32, %List, %List}}
%Buffer = type {{i64, ptr, i32, ptr}}
%Extension = type {{i64, i32, ptr, ptr}}
%Metadata = type {{i64, i64, ptr, i32, i32, i32}}

define internal ptr @address(ptr %frame, i1 %is_result, i64 %number) {{
  %arguments = getelementptr %Frame, ptr %frame, i32 0, i32 5, i32 4
  %results = getelementptr %Frame, ptr %frame, i32 0, i32 6, i32 4
  %list = select i1 %is_result, ptr %results, ptr %arguments
  %buffers = load ptr, ptr %list
  %entry = getelementptr ptr, ptr %buffers, i64 %number
  %buffer = load ptr, ptr %entry
  %field = getelementptr %Buffer, ptr %buffer, i32 0, i32 3
  %data = load ptr, ptr %field
  ret ptr %data
}}

define ptr @{name}(ptr %frame) {{
  %field = getelementptr %Frame, ptr %frame, i32 0, i32 1
  %extension = load ptr, ptr %field
  %is_plain = icmp eq ptr %extension, null
  br i1 %is_plain, label %run, label %extended
extended:
  %type_field = getelementptr %Extension, ptr %extension, i32 0, i32 1
  %type = load i32, ptr %type_field
  %asks = icmp eq i32 %type, 1
  br i1 %asks, label %answer, label %run
answer:
  %metadata_field = getelementptr %Extension, ptr %extension, i32 0, i32 3
  %metadata = load ptr, ptr %metadata_field
  %major = getelementptr %Metadata, ptr %metadata, i32 0, i32 3
  %minor = getelementptr %Metadata, ptr %metadata, i32 0, i32 4
  %traits = getelementptr %Metadata, ptr %metadata, i32 0, i32 5
  store i32 {major}, ptr %major
  store i32 {minor}, ptr %minor
  store i32 0, ptr %traits
  ret ptr null
run:
{addresses}
  call void @kernel({arrays})
  ret ptr null
}}
"""

_lock = threading.Lock()
_registered: set[str] = set()


@functools.cache
def _llvm() -> Any:
    from llvmlite import binding  # slow to import

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


def _machine() -> Any:
    llvm = _llvm()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # on some ARM systems, where the processor's name implies them
        features = ""
    return target.create_target_machine(llvm.get_host_cpu_name(), features, opt=2, jit=True)


@functools.cache
def _engine() -> Any:
    """It holds all the code, for as long as the process runs."""
    return _llvm().create_mcjit_compiler(_llvm().parse_assembly(""), _machine())


@functools.cache
def _minor_version() -> int:
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
    version = dict(re.findall(r"#define XLA_FFI_API_(MAJOR|MINOR) (\d+)", header))
    if int(version["MAJOR"]) != _MAJOR_VERSION:
        raise Unsupported("another major version of XLA's foreign function interface")
    return int(version["MINOR"])


def _with_handler(name: str, kernel: str, arguments: int, results: int) -> str:
    places = [("false", i) for i in range(arguments)] + [("true", i) for i in range(results)]
    addresses = [
        f"  %array{i} = call ptr @address(ptr %frame, i1 {is_result}, i64 {number})"
        for i, (is_result, number) in enumerate(places)
    ]
    return kernel + _HANDLER.format(
        name=name,
        major=_MAJOR_VERSION,
        minor=_minor_version(),
        addresses="\n".join(addresses),
        arrays=", ".join(f"ptr %array{i}" for i in range(len(places))),
    )


def _machine_code(text: str) -> bytes:
    llvm, machine = _llvm(), _machine()
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_unrolling = options.loop_interleaving = False
        builder = llvm.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)
        return bytes(machine.emit_object(module))


def registered(kernel: str, arguments: int, results: int) -> str:
    """The name by which XLA can call a kernel.

    It follows from the kernel's text, so a program from XLA's cache on disk finds the right one.

    Args:
        kernel: Defines `@kernel`, a function of the addresses of all its arrays.
        arguments: How many arrays it reads.
        results: How many it writes.
    """
    name = "jaxhmm_" + hashlib.sha256(f"{arguments} {kernel}".encode()).hexdigest()[:32]
    with _lock:
        if name not in _registered:
            code = _machine_code(_with_handler(name, kernel, arguments, results))
            _engine().add_object_file(_llvm().ObjectFileRef.from_data(code))
            _engine().finalize_object()
            handler = ctypes.c_void_p(_engine().get_function_address(name))
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
            _registered.add(name)
    return name
