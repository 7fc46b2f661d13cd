/* Completes the link checks of meson.build, which are programs that nobody runs. */
int main(void)
{
    return 0;
}
