# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# Two checkouts at other paths, with other cache folders, share a remote cache and a disk cache, and each by
# itself builds the same bytes. The machine's compilers are out of reach throughout.

mkdir "$work/stand-ins" "$work/server"
for tool in gcc g++ cc c++ ld as ar; do
  ln -s /bin/false "$work/stand-ins/$tool"
done
for checkout in first "second one"; do
  copy_checkout "$work/$checkout"
  for path in /usr/include /usr/lib/gcc /usr/bin/x86_64-linux-gnu-{ld.bfd,as,ar,nm,objcopy}; do
    [[ ! -e $path ]] || echo "build --sandbox_block_path=$path"
  done >"$work/$checkout/user.bazelrc"
done

# first COMMAND..., second COMMAND...
first() { (cd "$work/first" && PATH=$work/stand-ins:$PATH "$@"); }
second() { (cd "$work/second one" && PATH=$work/stand-ins:$PATH ZENDNNL_CACHE_DIR=$work/cache "$@"); }

# compiles_nothing FLAG...: the second checkout takes every result from a cache.
compiles_nothing() {
  local summary
  second tools/bazel clean
  summary=$(second tools/bazel build "$@" //zendnnl:all 2>&1 | grep ' processes: ')
  echo "$summary"
  [[ $summary == *"cache hit"* && $summary != *sandbox* && $summary != *local* ]] || die "it was built again"
}

use_debian_packages nginx "unpacking nginx from Debian"
port=$((20000 + $$ % 10000))
cat >"$work/server/nginx.conf" <<EOF
daemon off; master_process off; pid pid; error_log stderr;
events {}
http {
  access_log access.log;
  $(printf '%s_temp_path temporary; ' client_body proxy fastcgi uwsgi scgi)
  server {
    listen 127.0.0.1:$port;
    location /cache/ { root .; dav_methods PUT; create_full_put_path on; client_max_body_size 1G; }
  }
}
EOF
"$(debian_folder nginx)/usr/sbin/nginx" -e stderr -p "$work/server" -c nginx.conf &
server=$!
clean_up() {
  kill $server 2>/dev/null || true
  first tools/bazel clean --expunge
  second tools/bazel shutdown
  chmod -R u+w "$work"
  rm -rf "$work"
}
trap clean_up EXIT
remote=--remote_cache=http://127.0.0.1:$port/cache

first tools/bazel build --config=remote-cache "$remote" --disk_cache="$work/disk" //zendnnl:all
uploads=$(grep -c PUT "$work/server/access.log")
compiles_nothing --config=remote-cache-read "$remote"
[[ $(grep -c PUT "$work/server/access.log") == "$uploads" ]] || die "a reader wrote to the cache"
compiles_nothing --disk_cache="$work/disk"

# A pass counts only on a CPU with the same instruction sets.
test=(tools/bazel test --disk_cache="$work/disk" //examples:packed_layer)
expect passes "Executed 1 out of 1" first "${test[@]}"
expect passes "Executed 0 out of 1" second "${test[@]}"
expect passes "Executed 1 out of 1" second "${test[@]}" --test_env=ZENDNNL_CPU=other

kill $server
second tools/bazel clean
expect passes "WARNING: Remote Cache" second tools/bazel build --config=remote-cache "$remote" //zendnnl:all

for checkout in first second; do
  $checkout tools/zendnnl_build.sh --zendnnl --packaging tar --packaging deb --packaging rpm
done
diff --recursive "$work/first/build" "$work/second one/build"
(cd "$work/first/build" && sha256sum zendnnl[-_]* install/zendnnl/lib/libzendnnl*)
