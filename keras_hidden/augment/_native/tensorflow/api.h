/* The part of TensorFlow's stable C API that the ops use.
 *
 * The functions are looked up in the TensorFlow that has loaded this library. So the
 * build needs no TensorFlow, and one binary serves all its releases.
 */
#ifndef API_H
#define API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct TF_KernelBuilder TF_KernelBuilder;
typedef struct TF_OpDefinitionBuilder TF_OpDefinitionBuilder;
typedef struct TF_OpKernelConstruction TF_OpKernelConstruction;
typedef struct TF_OpKernelContext TF_OpKernelContext;
typedef struct TF_ShapeInferenceContext TF_ShapeInferenceContext;
typedef struct TF_Status TF_Status;
typedef struct TF_Tensor TF_Tensor;

enum { TF_FLOAT = 1, TF_INT32 = 3, TF_UINT8 = 4 };
enum { TF_OK = 0, TF_INVALID_ARGUMENT = 3, TF_RESOURCE_EXHAUSTED = 8 };

typedef void ShapeFunction(TF_ShapeInferenceContext *, TF_Status *);
typedef void *CreateFunction(TF_OpKernelConstruction *);
typedef void ComputeFunction(void *, TF_OpKernelContext *);
typedef void DeleteFunction(void *);
typedef void Deallocator(void *, size_t, void *);

/* Each one's result, name without "TF_", and parameters. */
#define TENSORFLOW_FUNCTIONS(F)                                                        \
    F(TF_Status *, NewStatus, (void))                                                  \
    F(void, DeleteStatus, (TF_Status *))                                               \
    F(void, SetStatus, (TF_Status *, int, const char *))                               \
    F(int, GetCode, (const TF_Status *))                                               \
    F(TF_OpDefinitionBuilder *, NewOpDefinitionBuilder, (const char *))                \
    F(void, OpDefinitionBuilderAddAttr, (TF_OpDefinitionBuilder *, const char *))      \
    F(void, OpDefinitionBuilderAddInput, (TF_OpDefinitionBuilder *, const char *))     \
    F(void, OpDefinitionBuilderAddOutput, (TF_OpDefinitionBuilder *, const char *))    \
    F(void, OpDefinitionBuilderSetShapeInferenceFunction,                              \
      (TF_OpDefinitionBuilder *, ShapeFunction *))                                     \
    F(void, RegisterOpDefinition, (TF_OpDefinitionBuilder *, TF_Status *))             \
    F(ShapeFunction, ShapeInferenceContextSetUnknownShape, )                           \
    F(TF_KernelBuilder *, NewKernelBuilder,                                            \
      (const char *, const char *, CreateFunction *, ComputeFunction *,                \
       DeleteFunction *))                                                              \
    F(void, RegisterKernelBuilder, (const char *, TF_KernelBuilder *, TF_Status *))    \
    F(void, GetInput, (TF_OpKernelContext *, int, TF_Tensor **, TF_Status *))          \
    F(TF_Tensor *, AllocateOutput,                                                     \
      (TF_OpKernelContext *, int, int, const int64_t *, int, size_t, TF_Status *))     \
    F(void, OpKernelContext_Failure, (TF_OpKernelContext *, TF_Status *))              \
    F(TF_Tensor *, NewTensor,                                                          \
      (int, const int64_t *, int, void *, size_t, Deallocator *, void *))              \
    F(void, SetOutput, (TF_OpKernelContext *, int, const TF_Tensor *, TF_Status *))    \
    F(void, DeleteTensor, (TF_Tensor *))                                               \
    F(int, TensorType, (const TF_Tensor *))                                            \
    F(size_t, DataTypeSize, (int))                                                     \
    F(int, NumDims, (const TF_Tensor *))                                               \
    F(int64_t, Dim, (const TF_Tensor *, int))                                          \
    F(void *, TensorData, (const TF_Tensor *))

typedef struct {
#define DECLARE(result, name, parameters) result(*name) parameters;
    TENSORFLOW_FUNCTIONS(DECLARE)
#undef DECLARE
} TensorFlow;

extern TensorFlow tf;

/* Fills `tf`. Returns false if TensorFlow is not loaded, or lacks a function. */
bool find_tensorflow(void);

#endif
