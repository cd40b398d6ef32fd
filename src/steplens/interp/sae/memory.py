"""How many layers' SAEs can be trained side by side. Imports no torch."""

from steplens.config.audit import SaeFit

TOKENS_AT_ONCE = 32_768
"""Read together: enough to batch sequences of like length, and little beside the buffer."""

_FLOAT_BYTES = 4


def layers_that_fit(
    settings: SaeFit, width: int, state_bytes: int, free_bytes: float, host_bytes: float = 0
) -> int:
    """Count the layers, at least one, whose SAEs can be trained side by side.

    `state_bytes` is the size of one number of the PRM's activations.

    Buffers for which a GPU has no room may take `host_bytes` of main memory.
    """
    shared, per_layer, buffer = _sizes(settings, width, state_bytes)
    room, on_host = free_bytes - shared, int(host_bytes // buffer)
    return max(1, int(min(room / per_layer, (room + on_host * buffer) / (per_layer + buffer))))


def buffers_on_host(
    layers: int,
    settings: SaeFit,
    width: int,
    state_bytes: int,
    free_bytes: float,
    host_bytes: float,
) -> int:
    """Count the layers' buffers that have room in main memory but not on the device."""
    shared, per_layer, buffer = _sizes(settings, width, state_bytes)
    on_device = (free_bytes - shared - layers * per_layer) // buffer
    return min(layers - max(0, min(layers, int(on_device))), int(host_bytes // buffer))


def _sizes(settings: SaeFit, width: int, state_bytes: int) -> tuple[float, float, float]:
    """Bytes for a step, for each layer without its buffer, and for a buffer."""
    weights = 2 * settings.latents * width * _FLOAT_BYTES
    buffered = min(settings.buffer * settings.batch_size, settings.tokens / settings.reuse)
    # Weights and Adam's two moments stay. Gradients and codes are needed by one layer at a time.
    per_layer = 3 * weights + TOKENS_AT_ONCE * width * state_bytes
    shared = 2 * weights + 3 * settings.batch_size * settings.latents * state_bytes
    return shared, per_layer, max(1, buffered * width * state_bytes)
