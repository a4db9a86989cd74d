// printf without its namespace.
#pragma once

#include "kernel_operator.h"

using AscendC::printf;
