#!/usr/bin/env bash
# Holds the kernels to OpenCL drivers other than the system's.
#
#   drivers.sh install   fetch them, and the compilers for Intel's, AMD's and NVIDIA's GPUs
#   drivers.sh short     a few minutes' tests on Intel's CPU runtime and on Mesa's rusticl
#   drivers.sh all       the whole conformance suite on those and on PoCL 7.1
#
# It needs Debian 12 with the packages that .ci/run installs, and micromamba. Each driver is
# unpacked in a folder of its own, so that none joins the system's list.
set -euo pipefail
cd "$(dirname "$0")/../.."
root=${XDG_CACHE_HOME:-$HOME/.cache}/gptpipe-ci/drivers

# conda FOLDER PACKAGE
conda() { [ -d "$root/$1/etc/OpenCL/vendors" ] || micromamba create -y -q -p "$root/$1" -c conda-forge "$2"; }

install() {
	mkdir -p "$root"
	conda intel intel-opencl-rt=2026.2.0
	if [ ! -d "$root/debian" ]; then
		local draft
		draft=$(mktemp -d "$root/draft.XXXXXX")
		(cd "$draft" && apt-get download -qq mesa-opencl-icd libllvmspirvlib15 rocm-device-libs \
			intel-opencl-icd libigc1 libigdfcl1 libigdgmm12 libopencl-clang14 libllvmspirvlib14)
		for package in "$draft"/*.deb; do
			dpkg -x "$package" "$draft"
			rm "$package"
		done
		mv "$draft" "$root/debian"
	fi
	[ -d "$root/nvidia" ] || python3 -m pip install -q --no-deps --target "$root/nvidia" nvidia-cuda-nvcc==13.5.37 # for ptxas
}

# on DRIVER PACKAGE FLAGS... runs a package's tests with that driver alone.
on() {
	local driver=$1 libraries=$root/debian/usr/lib/x86_64-linux-gnu
	local settings=(OCL_ICD_VENDORS="$root/$driver/etc/OpenCL/vendors")
	if [ "$driver" = rusticl ]; then
		settings=(OCL_ICD_VENDORS="$libraries/libRusticlOpenCL.so.1" LD_LIBRARY_PATH="$libraries" LP_CL=1 RUSTICL_ENABLE=llvmpipe)
	fi
	echo "$driver: ${*:2}"
	env "${settings[@]}" OCL_ICD_FILENAMES= CI=true go test -count=1 -timeout 3h "${@:2}"
}

desc=./internal/backend/desc
case ${1:-} in
install)
	install
	;;
short)
	on rusticl $desc -run 'ConformanceOnCPU/odd/f16' & # it compiles on one core
	on intel $desc -run 'ConformanceOnCPU/odd/f32|ConformanceOfGPUKernelsOnCPU/odd/f16|ProgramsAreCached|FaultySubGroups'
	on rusticl ./cl -run 'DamagedCacheEntry'
	wait $!
	;;
all)
	conda pocl pocl-cpu=7.1
	on pocl $desc -run 'Conformance.*OnCPU' -exhaustive
	on intel $desc -run 'Conformance.*OnCPU' -exhaustive
	on rusticl $desc -run 'ConformanceOnCPU' # it takes the GPU kernels by default
	;;
*)
	echo "usage: $0 install|short|all" >&2
	exit 2
	;;
esac
