"""Detection of tables whose layout would give wrong results: duplicated, interleaved or long-format rows."""
