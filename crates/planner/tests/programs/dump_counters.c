// At exit, saves the stubs and counters of each rewritten file beside it, as FILE.segment.
#define _GNU_SOURCE
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>

static int dump_file(struct dl_phdr_info *file, size_t size, void *unused) {
  (void)size;
  (void)unused;
  const char *name = file->dlpi_name[0] ? file->dlpi_name : (const char *)getauxval(AT_EXECFN);
  for (int i = 0; i < file->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &file->dlpi_phdr[i];
    if (segment->p_type != PT_LOAD || segment->p_flags != (PF_R | PF_W | PF_X)) continue;
    char path[4096];
    snprintf(path, sizeof path, "%s.segment", name);
    FILE *out = fopen(path, "w");
    if (!out) abort();
    fwrite((const void *)(file->dlpi_addr + segment->p_vaddr), 1, segment->p_memsz, out);
    fclose(out);
  }
  return 0;
}

__attribute__((destructor)) static void dump_counters(void) { dl_iterate_phdr(dump_file, NULL); }
