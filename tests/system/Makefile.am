EXTRA_DIST += tests/system/pytest.ini
