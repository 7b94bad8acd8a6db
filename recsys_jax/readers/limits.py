"""What is refused as too large. Each limit is well above the largest public data set."""

LINE_CHARACTERS = 4 << 20
CATALOGUE_ITEMS = 10_000_000
JSON_DOCUMENT_BYTES = 512 << 20
ROWS = 2**31 - 1
UNPACKED_BYTES = 64 << 30
UNPACKED_RATIO = 200
ALWAYS_UNPACKED_BYTES = 512 << 20
DOWNLOAD_BYTES = 4 << 30
ARCHIVE_FILES = 100_000
ARCHIVE_DEPTH = 4


def unpacked_bytes(packed: int) -> int:
    """The most that a file of `packed` bytes may unpack to. Real tables shrink 3 to 30 times."""
    return min(UNPACKED_BYTES, max(ALWAYS_UNPACKED_BYTES, UNPACKED_RATIO * packed))
