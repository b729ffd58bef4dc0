"""What the tests and the benchmark of the plug-in for llama.cpp share. tools/llama/run sets them up."""
