from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="scaled",
    version="1.0",
    ext_modules=[CUDAExtension("scaled", ["scaled.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
