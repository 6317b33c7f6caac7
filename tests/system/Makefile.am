EXTRA_DIST += tests/system/pytest.ini tests/system/harness \
	$(patsubst $(srcdir)/%,%,$(wildcard $(srcdir)/tests/system/*.py))
