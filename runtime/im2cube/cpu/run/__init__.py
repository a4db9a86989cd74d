"""Running a program: the native library, its threads and its memory."""
