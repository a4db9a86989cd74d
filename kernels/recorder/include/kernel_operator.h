// Ascend C for the host compiler. Calls compute nothing: each appends a record to a trace.
// Signatures are CANN's, plus a defaulted last parameter that notes the caller's file and line.
#pragma once

#include "recorder/cache.h"
#include "recorder/compare.h"
#include "recorder/conveniences.h"
#include "recorder/copy.h"
#include "recorder/cube.h"
#include "recorder/elementwise.h"
#include "recorder/entry.h"
#include "recorder/fixpipe.h"
#include "recorder/pipe.h"
#include "recorder/polling.h"
#include "recorder/pool.h"
#include "recorder/reduce.h"
#include "recorder/shuffle.h"
#include "recorder/sort.h"
#include "recorder/sync.h"
