"""What is known about attributes and pragmas. One that is not listed here is hashed from the source."""


def _names(text: str) -> frozenset[bytes]:
    return frozenset(text.encode().split())


# The .gpu file shows these, or their whole effect, with their arguments worked out.
_SHOWN = _names("""
    abi_tag aligned alloc_size always_inline cold const constant device externally_visible flatten global host hot
    malloc managed may_alias mode no_unique_address noinline noreturn nothrow packed pure section shared used
    vector_size visibility weak
""")
# These steer warnings or the host's code generator, and cicc's ignores them.
_INERT = _names("""
    access alloc_align artificial copy cudart_builtin deprecated error fallthrough format format_arg gnu_inline
    init_priority leaf maybe_unused no_sanitize no_sanitize_address no_sanitize_undefined noclone nodiscard noipa
    nonnull nonstring optimize returns_nonnull sentinel target unavailable unused warn_unused_result warning weakref
""")
HARMLESS_ATTRIBUTES = _SHOWN | _INERT

STATEMENT_ATTRIBUTES = _names("assume likely unlikely")

BUILTIN_ATTRIBUTES = _names("device_builtin device_builtin_surface_type device_builtin_texture_type")
"""What carries one of these is left out of the .gpu file altogether."""

TILE_ATTRIBUTES = _names("tile_global")
"""Tile kernels go through another code generator."""

SHOWN_LAUNCH_BOUNDS = 2
"""The .gpu file has this many of the arguments of `__launch_bounds__`."""

HARMLESS_PRAGMAS = rb"""
    (?: unroll | nounroll | pack | omp | once | message | push_macro | pop_macro | region | endregion
      | (?:nv_)?diag_\w+ | (?:nv_)?diagnostic | nv_exec_check_disable | hd_warning_disable
      | clang \s+ (?:diagnostic|system_header)
      | GCC \s+ (?:diagnostic|system_header|visibility|warning|poison|unroll|ivdep|optimize|target|(?:push|pop)_options)
    )\b
"""
"""A verbose regular expression for the pragmas that the .gpu file shows or that cicc's code generator ignores."""
