// CANN's header for lists of tensors, which kernel_operator.h does not include.
#pragma once

#include "kernel_operator.h"
#include "recorder/list.h"
