/// @file
/// The C API of zendnnl, for C99 and later.
///
/// - An operator takes a zendnnl_call, which may be NULL, and a description. Zero a description, set its `size`
///   to its sizeof, and then set what you need: zero is the default of every field that has one.
/// - A pointer must be valid for what its tensor or count describes, and nothing else may write that memory during
///   the call. An output overlaps no other operand, except where that is allowed.
/// - A call does what was asked, or returns another status than ZENDNNL_OK, and zendnnl_last_error says why.
/// - Any number of threads may call at once. Destroying NULL does nothing.

// `tools/bazel run //tools/c_header` makes this file from the sources beside it.

#ifndef ZENDNNL_H_
#define ZENDNNL_H_
