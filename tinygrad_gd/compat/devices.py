"""Answers for programs that look for a GPU or another accelerator: there is none."""


def is_available() -> bool:
    return False


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return False


def device_count() -> int:
    return 0


def current_accelerator(check_available: bool = False) -> None:
    return None


def memory_allocated(device: object = None) -> int:
    return 0


def manual_seed(seed: int) -> None:
    """Seed every GPU, which leaves nothing to do."""


def empty_cache() -> None:
    """Free what is cached on every GPU, which leaves nothing to do."""


manual_seed_all, is_initialized = manual_seed, is_available
max_memory_allocated = memory_reserved = max_memory_reserved = memory_allocated
