# The files are packaged as they are, with nothing of the machine or the hour.
%global __os_install_post %{nil}
%global _build_id_links none
%global _buildhost zendnnl
%global _rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm
%global build_mtime_policy clamp_to_source_date_epoch
%global debug_package %{nil}
%global use_source_date_epoch_as_buildtime 1

Name: zendnnl
Version: %{release_version}
Release: 1
Summary: CPU kernels for neural-network inference
License: Apache-2.0
AutoReqProv: no
Provides: %{soname}()(64bit), %{library}()(64bit)
Requires: glibc >= 2.28, libgcc_s.so.1()(64bit)

%description
Libraries, headers and a benchmark, with a C API and ZenDNN's C++ APIs.

%install
cp -a %{system}/. %{buildroot}

%files
/opt/zendnnl
/usr/include/*
/usr/lib64/*
/usr/share/pkgconfig/*
