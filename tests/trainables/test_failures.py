import pytest

from trocar_trainables.runtime.failures import Failure


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("CUDA error: out of memory", "gpu_memory"),
        (
            "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
            "gpu_memory",
        ),
        ("cuDNN error: CUDNN_STATUS_ALLOC_FAILED", "gpu_memory"),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", "gpu_memory"),
        ("FIND was unable to find an engine to execute this computation", "gpu_memory"),
        ("Unable to find a valid cuDNN algorithm to run convolution", "gpu_memory"),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED", "error"),
        ("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`", "error"),
        ("CUDA error: device-side assert triggered", "error"),
    ],
)
def test_only_a_full_gpu_asks_for_a_larger_share(message, kind, tmp_path):
    with pytest.raises(RuntimeError) as caught:
        raise RuntimeError(message)
    assert Failure.of(caught.value, tmp_path).kind == kind
