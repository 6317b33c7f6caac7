libring_a_SOURCES += src/ring/jobs.c src/ring/jobs.h
libring_a_SOURCES += src/ring/program.c src/ring/program.h
libring_a_SOURCES += src/ring/ring.c src/ring/ring.h
libring_a_SOURCES += src/ring/rings.c src/ring/rings.h
