/// @file
/// The release of ZenDNN whose API these headers have. zendnnl_version() gives this library's own.

#pragma once

#define ZENDNNL_VERSION 6.0.1
#define ZENDNNL_VERSION_MAJOR 6
#define ZENDNNL_VERSION_MINOR 0
#define ZENDNNL_VERSION_PATCH 1
