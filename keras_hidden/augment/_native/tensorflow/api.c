#define _GNU_SOURCE
#include "api.h"

#include <dlfcn.h>
#include <string.h>

#ifdef __APPLE__
#define FRAMEWORK "@rpath/libtensorflow_framework.2.dylib"
#else
#define FRAMEWORK "libtensorflow_framework.so.2"
#endif

TensorFlow tf;

static bool find_function(void *library, const char *name, void *pointer) {
    void *address = dlsym(library, name);
    memcpy(pointer, &address, sizeof address);
    return address != NULL;
}

bool find_tensorflow(void) {
    void *library = dlopen(FRAMEWORK, RTLD_LAZY | RTLD_NOLOAD);
    bool found = library != NULL;
#define FIND(result, name, parameters)                                                 \
    found = found && find_function(library, "TF_" #name, &tf.name);
    TENSORFLOW_FUNCTIONS(FIND)
#undef FIND
    return found;
}
