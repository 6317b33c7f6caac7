EXTRA_DIST += bench/run bench/barriers.py bench/caching.py bench/common.py bench/cost.py bench/failover.py \
	bench/fairness.py bench/growth.py bench/mappings.py bench/operations.py bench/peers.py bench/race.py bench/rails.py \
	bench/ring.py bench/storage.py bench/work.py

noinst_PROGRAMS += bench/floor
bench_floor_SOURCES = bench/floor.c
bench_floor_LDADD = $(PRODUCT_LIBS)
noinst_PROGRAMS += bench/read_files
bench_read_files_LDADD = $(PRODUCT_LIBS)

# For example: make bench BENCH='idle failover', or BENCH='--at /mnt/data'. See bench/run --help.
.PHONY: bench
bench: all
	PLAITFS_BIN='$(abs_builddir)' '$(srcdir)/bench/run' $(BENCH)

# It imports every module, so this fails if one was left out.
distcheck-hook:
	'$(distdir)/bench/run' --help >/dev/null
