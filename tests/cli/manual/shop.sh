# The project that the README and the guides work on. The tutorial has its reader make the same one.
git config --global user.name You
git config --global user.email you@example.com
git config --global init.defaultBranch main
git init -q ~/src/shop
cd ~/src/shop
echo 'echo $(($1 + $2))' > total.sh
echo 'test "$(sh total.sh 3 4)" = 12 && echo ok' > test.sh
git add .
git commit -qm 'Add up an order'
