EXTRA_DIST += bench/operations.py bench/storage.py
EXTRA_DIST += bench/run bench/caching.py bench/common.py bench/cost.py bench/failover.py \
	bench/peers.py bench/race.py

# For example: make bench BENCH='idle failover', or BENCH='--at /mnt/data'. See bench/run --help.
.PHONY: bench
bench: all
	PLAITFS_BIN='$(abs_builddir)' '$(srcdir)/bench/run' $(BENCH)
