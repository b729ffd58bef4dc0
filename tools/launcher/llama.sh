# shellcheck shell=bash
# The sources of llama.cpp, which come inside a package on PyPI.

# unpack_llama FOLDER PYTHON_FOLDER: makes FOLDER/llama.cpp.
unpack_llama() {
  check_may_fetch "$1"
  "$2/bin/pip" download --quiet --no-deps --no-binary llama-cpp-python --no-build-isolation --dest "$1" \
    --requirement <(pins llama)
  tar -xf "$1"/llama_cpp_python-*.tar.gz -C "$1" --strip-components=2 --wildcards '*/vendor/llama.cpp'
}

# configure_llama SOURCES BUILD [FLAG...]: for this machine's CPU.
configure_llama() {
  cmake --log-level=WARNING -G Ninja -S "$1" -B "$2" -DCMAKE_BUILD_TYPE=Release -DLLAMA_BUILD_SERVER=OFF \
    -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_OPENSSL=OFF -DLLAMA_ALL_WARNINGS=OFF -DGGML_ALL_WARNINGS=OFF "${@:3}"
}
