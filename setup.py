"""Builds the C extensions. Everything else is in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup

NATIVE = "proto/kvstore_proto/native"

setup(
    ext_modules=[
        Extension(
            "kvstore_proto.native._native",
            sources=sorted(glob(f"{NATIVE}/*.c")),
            depends=sorted(glob(f"{NATIVE}/*.h")),
            define_macros=[("Py_LIMITED_API", "0x030A0000")],
            py_limited_api=True,
            # No -march: each fast path names its own instructions, and is chosen at run time.
            extra_compile_args=["-std=gnu11", "-O2", "-Wall", "-Wextra", "-fvisibility=hidden", "-pthread"],
            extra_link_args=["-pthread"],
        ),
        # It is no Python module. The RDMA agent loads it with ctypes.
        Extension(
            "kvstore_proto.rdma._read_only",
            sources=["proto/kvstore_proto/rdma/read_only.c"],
            py_limited_api=True,
            extra_compile_args=["-std=gnu11", "-O2", "-Wall", "-Wextra"],
            libraries=["dl"],
        ),
    ],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
