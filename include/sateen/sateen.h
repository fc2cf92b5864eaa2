// Sateen: fused matrix layers for NVIDIA GPUs and CPUs.
#pragma once

#include "sateen/attention.h"
#include "sateen/context.h"
#include "sateen/conv.h"
#include "sateen/engine.h"
#include "sateen/epilogue.h"
#include "sateen/error.h"
#include "sateen/linear.h"
#include "sateen/matmul.h"
#include "sateen/norm.h"
#include "sateen/options.h"
#include "sateen/quantized.h"
#include "sateen/runtime.h"
#include "sateen/sparse.h"
#include "sateen/tensor.h"
#include "sateen/tuning.h"
#include "sateen/weight.h"
