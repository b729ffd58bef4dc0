/// @file
/// ZenDNN's direct and object APIs, for C++17. They are a thin layer over zendnnl.h.

#pragma once

#include "lowoha_operators/conv/lowoha_conv.hpp"
#include "lowoha_operators/embedding_bag/lowoha_embedding_bag.hpp"
#include "lowoha_operators/matmul/lowoha_matmul.hpp"
#include "lowoha_operators/normalization/lowoha_normalization.hpp"
#include "lowoha_operators/pooling/lowoha_pooling.hpp"
#include "lowoha_operators/reorder/lowoha_reorder.hpp"
#include "lowoha_operators/sdpa/lowoha_sdpa.hpp"
#include "lowoha_operators/softmax/lowoha_softmax.hpp"
#include "operators/compare/compare_operator.hpp"
#include "operators/embag/embag_operator.hpp"
#include "operators/matmul/matmul_operator.hpp"
#include "operators/reorder/reorder_operator.hpp"
#include "operators/sdpa/sdpa_encoder_operator.hpp"
#include "zendnnl_version.hpp"
